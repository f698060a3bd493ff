//! Makes one attempt: signs, sends, and reads as little of the answer as it needs.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use native_tls::{Certificate, TlsConnector};
use tokio::time::{Instant, timeout_at};
use url::Url;
use uuid::Uuid;

use super::connections::{Connections, Proxy};
use super::delivery::{Attempt, Delivery, Failure};
use super::endpoint::{Endpoint, Target, basic_authorization};
use super::guard::Guard;
use crate::cli::{DispatchOptions, given};
use crate::signing::{self, Signed};

const RESPONSE_KEPT: usize = 1024;
/// An answer is read to its end so that the connection can be used again, but only this far and this long.
const RESPONSE_READ: usize = 64 * 1024;
const RESPONSE_TIME: Duration = Duration::from_millis(500);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Sender {
    public: Arc<Connections>,
    internal: Arc<Connections>,
    api_key_id: HeaderValue,
}

impl Sender {
    pub fn new(options: &DispatchOptions, most_idle: usize) -> anyhow::Result<Self> {
        let mut tls = TlsConnector::builder();
        if let Some(path) = &options.ca_file {
            for root in read_roots(path).with_context(|| format!("cannot use --ca-file {}", path.display()))? {
                tls.add_root_certificate(root);
            }
        }
        let (tls, proxy) = (tls.build()?, given(&options.proxy).map(parse_proxy).transpose()?);
        let connections = |guard| Connections::new(guard, tls.clone().into(), proxy.clone(), most_idle / 2);
        Ok(Sender {
            public: connections(Guard::PublicOnly),
            internal: connections(Guard::Internal(
                options.allow_network.iter().filter_map(|network| network.0).collect(),
            )),
            api_key_id: options.api_key_id.clone(),
        })
    }

    pub async fn send(&self, endpoint: &Endpoint, delivery: Delivery) -> Attempt {
        let (started_at, started) = (SystemTime::now(), Instant::now());
        let unanswered = |failure| Attempt {
            started_at,
            duration: started.elapsed(),
            status: None,
            failure: Some(Box::new(failure)),
        };
        let (target, request) = match self.request(endpoint, delivery, started_at) {
            Ok(request) => request,
            Err(reason) => return unanswered(Failure::new(reason)),
        };

        let connections = if endpoint.internal { &self.internal } else { &self.public };
        let deadline = started + endpoint.timeout;
        let (response, mut link) = match timeout_at(deadline, connections.send(target, request)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => return unanswered(Failure::new(root_cause(&error))),
            Err(_) => {
                return unanswered(Failure {
                    timed_out: true,
                    ..Failure::new(format!("timeout: no answer in {:?}", endpoint.timeout))
                });
            }
        };

        let (answered, (head, body), mut kept) = (Instant::now(), response.into_parts(), Vec::new());
        let finish = async {
            if read_to_end(body, &mut kept).await && link.ready().await.is_ok() {
                connections.keep(target, link);
            }
        };
        _ = timeout_at(deadline.min(answered + RESPONSE_TIME), finish).await;
        // The status alone decides.
        let failure = (!head.status.is_success()).then(|| Box::new(refusal(&head, &kept)));
        Attempt { started_at, duration: answered - started, status: Some(head.status.as_u16()), failure }
    }

    fn request<'a>(
        &self,
        endpoint: &'a Endpoint,
        delivery: Delivery,
        now: SystemTime,
    ) -> Result<(&'a Target, Request<Full<Bytes>>), &'static str> {
        let target = endpoint.target.as_ref().map_err(|reason| *reason)?;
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
        let mut headers = target.headers.clone();
        signing::add_headers(&mut headers, &attempt, &endpoint.secret, endpoint.previous_secret())
            .ok_or("the delivery was queued in the standard format, which cannot use the endpoint's secret")?;

        let mut request = Request::new(Full::new(delivery.body));
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
        Ok((target, request))
    }
}

fn read_roots(path: &std::path::Path) -> anyhow::Result<Vec<Certificate>> {
    let roots = Certificate::stack_from_pem(&std::fs::read(path)?)?;
    anyhow::ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(roots)
}

/// The message leaves the URL out, since it may hold a password.
fn parse_proxy(text: &str) -> anyhow::Result<Proxy> {
    let proxy = |url: Url| {
        Some(Proxy {
            address: url.origin().ascii_serialization().parse().ok()?,
            authorization: basic_authorization(&url),
        })
    };
    let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http");
    url.and_then(proxy).context("--proxy is not valid: write it like http://proxy.example.com:3128")
}

/// The step that failed, and the innermost reason.
fn root_cause(error: &anyhow::Error) -> String {
    if error.chain().len() > 1 { format!("{error}: {}", error.root_cause()) } else { error.to_string() }
}

/// False if it gave up, or the answer broke off.
async fn read_to_end(mut body: Incoming, kept: &mut Vec<u8>) -> bool {
    let mut total = 0;
    while let Some(frame) = body.frame().await {
        let chunk = match frame {
            Ok(frame) if total < RESPONSE_READ => frame.into_data().unwrap_or_default(),
            _ => return false,
        };
        total += chunk.len();
        kept.extend(chunk.iter().take(RESPONSE_KEPT - kept.len()));
    }
    true
}

fn refusal(head: &Parts, body: &[u8]) -> Failure {
    let status = head.status;
    let reason = status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
    let note = if status.is_redirection() { " (redirects are not followed)" } else { "" };
    let asks_to_wait = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    Failure {
        response: Some(as_text(body)),
        retry_after: head.headers.get(RETRY_AFTER).filter(|_| asks_to_wait).and_then(retry_after),
        ..Failure::new(format!("HTTP {}{reason}{note}", status.as_u16()))
    }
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
