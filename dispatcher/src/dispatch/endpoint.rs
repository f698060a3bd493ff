//! An endpoint's configuration, as a claim brings it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use serde::Deserialize;
use url::Url;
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

pub struct Target {
    /// Without credentials, which are in `headers`.
    pub url: Url,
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

    pub fn url(&self) -> Option<&Url> {
        self.target.as_ref().ok().map(|target| &target.url)
    }
}

fn target(config: &Config) -> Option<Target> {
    let mut url = Url::parse(&config.url).ok()?;
    // With room for the format's headers, so that a copy never grows.
    let mut headers = HeaderMap::with_capacity(14);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("Firemoot/", env!("CARGO_PKG_VERSION"))));

    if !url.username().is_empty() || url.password().is_some() {
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials)));
        headers.insert(AUTHORIZATION, format!("Basic {encoded}").try_into().ok()?);
        url.set_username("").and(url.set_password(None)).ok()?;
    }
    for (name, value) in config.headers.iter().flatten() {
        headers.insert(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
    }
    Some(Target { url, headers })
}
