//! Makes one attempt: signs, sends, and reads as little of the answer as it needs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, Proxy, Request, Response, StatusCode};
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};
use uuid::Uuid;

use super::delivery::{Attempt, Delivery, Failure};
use super::endpoint::Endpoint;
use super::guard::Guard;
use crate::cli::{DispatchOptions, given};
use crate::signing::{self, Signed};

const RESPONSE_KEPT: usize = 1024;
/// An answer is read to its end so that the connection can be used again, but only this far and this long.
const RESPONSE_READ: usize = 64 * 1024;
const RESPONSE_TIME: Duration = Duration::from_millis(500);
/// Below the five seconds after which many servers close, so that a request seldom meets a closing connection.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Each kind of endpoint has its own connections, or one could use another's into a private network.
struct Route {
    guard: Guard,
    client: Client,
}

pub struct Sender {
    public: Route,
    internal: Route,
    has_proxy: bool,
    api_key_id: HeaderValue,
}

impl Sender {
    pub fn new(options: &DispatchOptions) -> anyhow::Result<Self> {
        let roots = match &options.ca_file {
            Some(path) => read_roots(path).with_context(|| format!("cannot use --ca-file {}", path.display()))?,
            None => Vec::new(),
        };
        let proxy = given(&options.proxy).map(parse_proxy).transpose()?;
        let route = |guard: Guard| {
            let builder = Client::builder()
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .pool_idle_timeout(KEEP_ALIVE)
                .tls_certs_merge(roots.clone());
            // With a proxy, the only name that is resolved here is the proxy's own.
            let builder = match &proxy {
                Some(proxy) => builder.proxy(proxy.clone()),
                None => builder.dns_resolver(guard.clone()),
            };
            anyhow::Ok(Route { client: builder.build()?, guard })
        };
        Ok(Sender {
            public: route(Guard::PublicOnly)?,
            internal: route(Guard::Internal(options.allow_network.iter().filter_map(|network| network.0).collect()))?,
            has_proxy: proxy.is_some(),
            api_key_id: options.api_key_id.clone(),
        })
    }

    pub async fn send(&self, endpoint: &Endpoint, delivery: Delivery) -> Attempt {
        let (started_at, started) = (SystemTime::now(), Instant::now());
        let deadline = started + endpoint.timeout;
        let answer = timeout_at(deadline, self.request(endpoint, delivery, started_at)).await;
        let duration = started.elapsed();
        let (status, failure) = match answer {
            Ok(Ok(response)) => (Some(response.status().as_u16()), judge(response, deadline).await),
            Ok(Err(error)) => (None, Some(Failure::new(error))),
            Err(_) => (
                None,
                Some(Failure {
                    timed_out: true,
                    ..Failure::new(format!("timeout: no answer in {:?}", endpoint.timeout))
                }),
            ),
        };
        Attempt { started_at, duration, status, failure: failure.map(Box::new) }
    }

    async fn request(&self, endpoint: &Endpoint, delivery: Delivery, now: SystemTime) -> Result<Response, String> {
        let target = endpoint.target.as_ref().map_err(|reason| reason.to_string())?;
        let route = if endpoint.internal { &self.internal } else { &self.public };
        match target.url.host() {
            Some(Host::Ipv4(address)) => route.guard.check(address.into())?,
            Some(Host::Ipv6(address)) => route.guard.check(address.into())?,
            // The proxy may pick any of the name's addresses.
            Some(Host::Domain(name)) if self.has_proxy => {
                _ = route.guard.look_up(name).await?.into_iter().collect::<Result<Vec<_>, _>>()?
            }
            _ => {}
        }

        let mut request = Request::new(Method::POST, target.url.clone());
        *request.headers_mut() = target.headers.clone();
        let (mut id, timestamp) =
            (Uuid::encode_buffer(), now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string());
        let attempt = signing::Attempt {
            format: delivery.format,
            signed: Signed {
                id: delivery.id.hyphenated().encode_lower(&mut id),
                timestamp: &timestamp,
                body: &delivery.body,
            },
            kind: &delivery.kind,
            number: delivery.attempts + 1,
            api_key_id: &self.api_key_id,
        };
        signing::add_headers(request.headers_mut(), &attempt, &endpoint.secret, endpoint.previous_secret())
            .ok_or("the delivery was queued in the standard format, which cannot use the endpoint's secret")?;
        *request.body_mut() = Some(delivery.body.into());
        route.client.execute(request).await.map_err(root_cause)
    }
}

fn read_roots(path: &std::path::Path) -> anyhow::Result<Vec<Certificate>> {
    let roots = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
    anyhow::ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(roots)
}

/// The message leaves the URL out, since it may hold a password.
fn parse_proxy(text: &str) -> anyhow::Result<Proxy> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.and_then(|url| Proxy::all(url).ok())
        .context("--proxy is not valid: write it like http://proxy.example.com:3128")
}

/// The innermost error. The outer ones only repeat the URL, which may hold a token.
fn root_cause(error: reqwest::Error) -> String {
    let (is_connect, error) = (error.is_connect(), anyhow::Error::from(error.without_url()));
    match error.chain().find(|cause| cause.is::<native_tls::Error>()) {
        Some(cause) => format!("TLS failed: {cause}"),
        None if is_connect => format!("could not connect: {}", error.root_cause()),
        None => format!("the request failed: {}", error.root_cause()),
    }
}

/// The status alone decides. None is a success.
async fn judge(mut response: Response, deadline: Instant) -> Option<Failure> {
    let status = response.status();
    let mut kept = Vec::new();
    let read = async {
        let mut total = 0;
        while let (..RESPONSE_READ, Ok(Some(chunk))) = (total, response.chunk().await) {
            total += chunk.len();
            if !status.is_success() {
                kept.extend(chunk.iter().take(RESPONSE_KEPT - kept.len()));
            }
        }
    };
    _ = timeout_at(deadline.min(Instant::now() + RESPONSE_TIME), read).await;
    if status.is_success() {
        return None;
    }

    let note = if status.is_redirection() { " (redirects are not followed)" } else { "" };
    let asks_to_wait = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    Some(Failure {
        response: Some(as_text(&kept)),
        retry_after: response.headers().get(RETRY_AFTER).filter(|_| asks_to_wait).and_then(retry_after),
        ..Failure::new(
            format!("HTTP {} {}", status.as_u16(), status.canonical_reason().unwrap_or_default()).trim_end().to_owned()
                + note,
        )
    })
}

/// Postgres text holds only UTF-8, and no NUL.
fn as_text(bytes: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}");
    text.truncate(text.floor_char_boundary(RESPONSE_KEPT));
    text
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let value = value.to_str().ok()?.trim();
    let wait = match value.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Duration::from_secs_f64(seconds.min(LONGEST_RETRY_AFTER.as_secs_f64())),
        _ => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}
