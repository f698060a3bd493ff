//! A plain HTTP client for the servers that tests start.

use serde_json::Value;

pub struct Answer {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} with {:?}", self.status, self.body))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Follows no redirect, and uses no proxy.
pub fn fetch(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let agent =
        ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None).build().new_agent();
    let request = headers
        .iter()
        .fold(http::Request::builder().method(method).uri(url), |request, (name, value)| request.header(*name, *value));
    let (head, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
    Answer { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string().unwrap() }
}
