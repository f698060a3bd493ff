//! Opens connections to receivers, and keeps them between requests.
//!
//! This is hyper without a full client around it. Such a client's redirect, retry and proxy layers are not
//! wanted here, and cost as much for each request as sending it does.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_native_tls::TlsConnector;
use tower::ServiceExt;

use super::endpoint::Target;
use super::guard::Guard;

/// Below the five seconds after which many servers close, so that a request seldom meets a closing connection.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub type Link = SendRequest<Full<Bytes>>;

#[derive(Clone)]
pub struct Proxy {
    pub address: Uri,
    pub authorization: Option<HeaderValue>,
}

#[derive(Default)]
struct Idle {
    /// By origin, the last used last.
    links: HashMap<Arc<str>, Vec<(Link, Instant)>>,
    count: usize,
}

/// Each kind of endpoint has its own, or one could use another's connection into a private network.
pub struct Connections {
    guard: Guard,
    tls: TlsConnector,
    proxy: Option<Proxy>,
    idle: Mutex<Idle>,
    most_idle: usize,
}

impl Connections {
    pub fn new(guard: Guard, tls: TlsConnector, proxy: Option<Proxy>, most_idle: usize) -> Arc<Self> {
        let connections = Arc::new(Connections { guard, tls, proxy, idle: Mutex::default(), most_idle });
        tokio::spawn(connections.clone().close_unused());
        connections
    }

    async fn close_unused(self: Arc<Self>) {
        loop {
            tokio::time::sleep(KEEP_ALIVE / 3).await;
            let idle = &mut *self.idle.lock().expect("not poisoned");
            idle.links.retain(|_, links| {
                links.retain(|(_, since)| since.elapsed() < KEEP_ALIVE);
                !links.is_empty()
            });
            idle.count = idle.links.values().map(Vec::len).sum();
        }
    }

    fn take_idle(&self, target: &Target) -> Option<Link> {
        let mut idle = self.idle.lock().expect("not poisoned");
        let (link, _) = idle.links.get_mut(&target.origin)?.pop()?;
        idle.count -= 1;
        Some(link)
    }

    /// For a connection whose answer was read to its end.
    pub fn keep(&self, target: &Target, link: Link) {
        let mut idle = self.idle.lock().expect("not poisoned");
        if idle.count < self.most_idle {
            idle.count += 1;
            idle.links.entry(target.origin.clone()).or_default().push((link, Instant::now()));
        }
    }

    pub async fn send(
        &self,
        target: &Target,
        mut request: Request<Full<Bytes>>,
    ) -> anyhow::Result<(Response<Incoming>, Link)> {
        *request.uri_mut() = target.path.clone();
        if let Some(proxy) = self.proxy.as_ref().filter(|_| !target.uses_tls) {
            *request.uri_mut() = target.uri.clone();
            request.headers_mut().extend(proxy.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        }
        while let Some(mut link) = self.take_idle(target) {
            match link.try_send_request(request).await {
                Ok(response) => return Ok((response, link)),
                // The request comes back only if none of it was sent.
                Err(mut failure) => match failure.take_message() {
                    Some(unsent) => request = unsent,
                    None => return Err(failure.into_error()).context("the request failed"),
                },
            }
        }
        // Boxed, so that the common case's future stays small.
        let mut link = Box::pin(self.open(target)).await?;
        Ok((link.send_request(request).await.context("the request failed")?, link))
    }

    async fn open(&self, target: &Target) -> anyhow::Result<Link> {
        let stream = self.connect(target).await.context("could not connect")?;
        stream.set_nodelay(true)?;
        match target.uses_tls {
            // Buffered, or OpenSSL makes two system calls for each record that it reads.
            true => {
                speak_http(
                    self.tls
                        .connect(&target.host, BufReader::new(stream))
                        .await
                        .map_err(|error| anyhow::anyhow!("TLS failed: {error}"))?,
                )
                .await
            }
            false => speak_http(stream).await,
        }
    }

    async fn connect(&self, target: &Target) -> anyhow::Result<TcpStream> {
        // A proxy may pick any of a name's addresses, so then all must be allowed.
        let addresses = self.guard.allowed_addresses(&target.host, self.proxy.is_some()).await?;
        let stream = match &self.proxy {
            None => {
                let checked =
                    tower::service_fn(move |_| std::future::ready(Ok::<_, Infallible>(addresses.clone().into_iter())));
                let mut connector = HttpConnector::new_with_resolver(checked);
                connector.enforce_http(false);
                connector.oneshot(target.uri.clone()).await?
            }
            Some(proxy) if target.uses_tls => {
                let tunnel = Tunnel::new(proxy.address.clone(), HttpConnector::new());
                proxy.authorization.iter().cloned().fold(tunnel, Tunnel::with_auth).oneshot(target.uri.clone()).await?
            }
            Some(proxy) => HttpConnector::new().oneshot(proxy.address.clone()).await?,
        };
        Ok(stream.into_inner())
    }
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> anyhow::Result<Link> {
    let (link, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(link)
}
