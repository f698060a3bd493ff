//! An endpoint's configuration, as a claim brings it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::*;
use http::Uri;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::{Position, Url};
use uuid::Uuid;

use crate::signing::Secret;

#[derive(Deserialize)]
pub struct Config {
    revision: Uuid,
    url: String,
    headers: Option<BTreeMap<String, String>>,
    enabled: bool,
    internal: bool,
    timeout: f64,
    max_in_flight: Option<usize>,
    rate_limit: Option<u32>,
    secret: String,
    previous_secret: Option<String>,
    overlap_left: Option<f64>,
}

pub struct Endpoint {
    pub id: Uuid,
    pub revision: Uuid,
    /// Or why every attempt fails without a request.
    pub target: Result<Target, &'static str>,
    pub internal: bool,
    pub timeout: Duration,
    pub max_in_flight: Option<usize>,
    pub rate_limit: Option<u32>,
    pub secret: Secret,
    previous_secret: Option<(Secret, Instant)>,
}

/// A URL in the pieces that a request needs.
pub struct Target {
    /// Without credentials, which are in `headers`.
    pub uri: Uri,
    pub origin: Arc<str>,
    pub host: String,
    pub path: Uri,
    pub uses_tls: bool,
    pub headers: HeaderMap,
}

impl Endpoint {
    pub fn new(id: Uuid, config: Config) -> Self {
        let overlap_end =
            config.overlap_left.and_then(|seconds| Some(Instant::now() + Duration::try_from_secs_f64(seconds).ok()?));
        let target = match config.enabled {
            true => target(&config).ok_or("the endpoint's URL or headers are not valid"),
            false => Err("the endpoint is disabled"),
        };
        Endpoint {
            id,
            revision: config.revision,
            target,
            internal: config.internal,
            timeout: Duration::from_secs_f64(config.timeout),
            max_in_flight: config.max_in_flight,
            rate_limit: config.rate_limit,
            secret: Secret::new(&config.secret),
            previous_secret: config.previous_secret.as_deref().map(Secret::new).zip(overlap_end),
        }
    }

    pub fn previous_secret(&self) -> Option<&Secret> {
        self.previous_secret.as_ref().filter(|(_, until)| Instant::now() < *until).map(|(secret, _)| secret)
    }

    pub fn uri(&self) -> Option<&Uri> {
        self.target.as_ref().ok().map(|target| &target.uri)
    }
}

/// The URL's user and password, as a header's value.
pub fn basic_authorization(url: &Url) -> Option<HeaderValue> {
    let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials)));
    (credentials != ":").then(|| format!("Basic {encoded}").try_into().expect("base64 fits a header"))
}

fn target(config: &Config) -> Option<Target> {
    let url = Url::parse(&config.url).ok()?;
    let (origin, path) = (url.origin().ascii_serialization(), &url[Position::BeforePath..Position::AfterQuery]);
    // With room for the format's headers, so that a copy never grows.
    let mut headers = HeaderMap::with_capacity(14);
    headers.insert(HOST, url[Position::BeforeHost..Position::AfterPort].try_into().ok()?);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("Firemoot/", env!("CARGO_PKG_VERSION"))));
    headers.extend(basic_authorization(&url).map(|value| (AUTHORIZATION, value)));
    for (name, value) in config.headers.iter().flatten() {
        headers.insert(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
    }
    Some(Target {
        uri: format!("{origin}{path}").parse().ok()?,
        origin: origin.into(),
        host: url.host_str()?.trim_matches(['[', ']']).into(),
        path: path.parse().ok()?,
        uses_tls: url.scheme() == "https",
        headers,
    })
}
