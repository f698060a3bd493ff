//! An endpoint's URL and headers, parsed once for all its requests.

use std::sync::Arc;

use base64::prelude::*;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

/// Leaves room for a format's headers and the HTTP client's, so that a request's map does not grow.
const USUAL_HEADERS: usize = 16;

pub struct Target {
    /// Without credentials, which are in the headers, and without the host's trailing dot.
    pub url: Url,
    /// The scheme, host and port, as they were written.
    pub origin: Arc<str>,
    /// A name keeps its trailing dot here, so that no search domain is added to it.
    pub(super) host: Host,
    headers: HeaderMap,
}

impl Target {
    pub fn new<'a>(url: &str, custom_headers: impl Iterator<Item = (&'a String, &'a String)>) -> Option<Self> {
        let written = Url::parse(url).ok()?;
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("Firemoot/", env!("CARGO_PKG_VERSION"))));
        headers.extend(basic_authorization(&written).map(|value| (AUTHORIZATION, value)));
        for (name, value) in custom_headers {
            headers.insert(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
        }

        let mut url = written.clone();
        url.set_username("").ok()?;
        url.set_password(None).ok()?;
        url.set_fragment(None);
        // No certificate names a host with the dot.
        if let Some(name) = written.domain().and_then(|name| name.strip_suffix('.')) {
            url.set_host(Some(name)).ok()?;
        }
        // hyper would format this for each request. Over TLS it has to, since HTTP/2 has no such header.
        if url.scheme() == "http" {
            headers.insert(HOST, url[Position::BeforeHost..Position::AfterPort].try_into().ok()?);
        }
        // Dropping a dot can turn a name into an address, and the guard must see what is connected to.
        let host = if url.domain().is_some() { written.host() } else { url.host() }?.to_owned();
        Some(Target { url, origin: written.origin().ascii_serialization().into(), host, headers })
    }

    /// Not a clone, which would have no room for more.
    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(USUAL_HEADERS);
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers
    }
}

/// The URL's user and password, as a header's value.
fn basic_authorization(url: &Url) -> Option<HeaderValue> {
    let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials)));
    (credentials != ":").then(|| format!("Basic {encoded}").try_into().expect("base64 fits a header"))
}
