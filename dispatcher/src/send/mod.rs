//! Makes one attempt: signs a delivery, sends it and reads the answer.

mod answer;
mod body;
mod client;
mod connector;
mod errors;
mod guard;
mod names;
mod origins;
pub mod signing;
mod target;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderName, HeaderValue, Method};
use reqwest::{Request, Response};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use self::client::ClientFactory;
pub use self::guard::is_public;
use self::origins::Origins;
use self::signing::Signed;
pub use self::target::Target;
use crate::cli::DispatchOptions;
use crate::dispatch::delivery::{Attempt, Delivery, Failure};
use crate::dispatch::endpoint::Endpoint;

/// A larger body takes so long to sign that other endpoints' requests would notice.
const MOST_SIGNED_IN_PLACE: usize = 512 << 10;

pub struct Sender {
    factory: Arc<ClientFactory>,
    origins: Arc<Origins>,
    api_key_id: HeaderValue,
}

impl Sender {
    /// `most_idle` is the number of files that connections may take while no request uses them.
    pub fn new(options: &DispatchOptions, most_idle: usize) -> anyhow::Result<Self> {
        let factory = Arc::new(ClientFactory::new(options)?);
        let origins = Origins::start(factory.clone(), most_idle);
        Ok(Sender { factory, origins, api_key_id: options.api_key_id.clone() })
    }

    pub async fn send(&self, endpoint: &Arc<Endpoint>, delivery: Delivery) -> Attempt {
        let (started_at, started) = (SystemTime::now(), Instant::now());
        let unanswered = |failure| Attempt {
            started_at,
            duration: started.elapsed(),
            status: None,
            failure: Some(Box::new(failure)),
        };
        let (target, request) = match self.request(endpoint, &delivery, started_at).await {
            Ok(signed) => signed,
            Err(reason) => return unanswered(Failure::new(reason)),
        };

        let visit = self.origins.visit(endpoint, target, started);
        let exchange = async {
            match visit.client.execute(request).await {
                Err(error) if errors::closed_unanswered(&error) => {
                    // Boxed, so that the common case's future stays small.
                    Box::pin(self.send_again(endpoint, &delivery, started_at)).await
                }
                outcome => outcome,
            }
        };
        let deadline = started + endpoint.timeout;
        let outcome = match timeout_at(deadline, exchange).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) if Instant::now() < deadline => Err(errors::unreachable(&error)),
            _ => Err(errors::timed_out(endpoint.timeout)),
        };
        visit.note_answered(outcome.is_ok());
        match outcome {
            Ok(response) => Attempt {
                started_at,
                duration: started.elapsed(),
                status: Some(response.status().as_u16()),
                failure: answer::read(response, deadline).await.map(Box::new),
            },
            Err(failure) => unanswered(failure),
        }
    }

    /// Sends the same request on a new connection, since the pool's others may be closing too.
    async fn send_again(
        &self,
        endpoint: &Arc<Endpoint>,
        delivery: &Delivery,
        at: SystemTime,
    ) -> reqwest::Result<Response> {
        let (target, request) = self.request(endpoint, delivery, at).await.expect("it was signed before");
        self.factory.build(endpoint, target, None).execute(request).await
    }

    async fn request<'a>(
        &self,
        endpoint: &'a Arc<Endpoint>,
        delivery: &Delivery,
        now: SystemTime,
    ) -> Result<(&'a Target, Request), &'static str> {
        let target = endpoint.target.as_ref().map_err(|reason| *reason)?;
        if delivery.size <= MOST_SIGNED_IN_PLACE {
            return Ok((target, signed_request(endpoint, delivery, &self.api_key_id, now)?));
        }
        let (endpoint, delivery, api_key_id) = (endpoint.clone(), delivery.clone(), self.api_key_id.clone());
        let signing = tokio::task::spawn_blocking(move || signed_request(&endpoint, &delivery, &api_key_id, now));
        Ok((target, signing.await.expect("signing does not panic")?))
    }
}

fn signed_request(
    endpoint: &Endpoint,
    delivery: &Delivery,
    api_key_id: &HeaderValue,
    now: SystemTime,
) -> Result<Request, &'static str> {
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
        api_key_id,
    };
    let mut headers = target.headers();
    headers.extend(
        delivery.project.clone().map(|project| (const { HeaderName::from_static("x-firemoot-project") }, project)),
    );
    signing::add_headers(&mut headers, &attempt, &endpoint.secret, &endpoint.previous_secrets())
        .ok_or("the delivery was queued in the standard format, which cannot use the endpoint's secret")?;

    let mut request = Request::new(Method::POST, target.url.clone());
    (*request.headers_mut(), *request.body_mut()) = (headers, Some(body::of(delivery.body.clone())));
    Ok(request)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;
    use tokio::net::TcpListener;

    use super::signing::Format;
    use super::*;
    use crate::cli::{Cli, Command};

    #[tokio::test]
    async fn only_a_request_without_an_answer_is_unreachable() {
        let refusing = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [refusing_url, hung_url] = [&refusing, &hung].map(|at| format!("http://{}", at.local_addr().unwrap()));
        tokio::spawn(axum::serve(refusing, axum::Router::new()).into_future());
        let command = Cli::parse_from(["firemoot", "dispatch", "--allow-network", "127.0.0.1", "--proxy", ""]).command;
        let Command::Dispatch(options) = command else { panic!("not dispatch") };
        let sender = Sender::new(&options, 16).unwrap();

        for (change, format, error, unreachable) in [
            (json!({}), Format::Stream, "HTTP 404", false),
            (json!({"enabled": false}), Format::Stream, "disabled", false),
            (json!({}), Format::Standard, "cannot use the endpoint's secret", false),
            (json!({"internal": false}), Format::Stream, "not a public address", true),
            (json!({"url": refusing_url.replace("http", "https")}), Format::Stream, "TLS failed", true),
            (json!({"url": hung_url, "timeout": 0.05}), Format::Stream, "timeout", true),
        ] {
            let id = Uuid::nil();
            let mut config = json!({
                "revision": id, "url": refusing_url, "enabled": true, "internal": true, "timeout": 60, "secret": "plain",
                "project": "default", "format": "stream", "ordered": false
            });
            config.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let endpoint = Arc::new(Endpoint::new(serde_json::from_value(config).unwrap()));
            let (kind, body) = (HeaderValue::from_static("test"), "{}".into());
            let delivery = Delivery {
                id,
                lease: id,
                attempts: 0,
                due_at: SystemTime::now(),
                format,
                kind,
                project: None,
                follows: None,
                size: 2,
                body,
            };
            let failure = sender.send(&endpoint, delivery).await.failure.unwrap();
            assert!(failure.error.contains(error) && failure.unreachable == unreachable, "{}", failure.error);
        }
    }
}
