//! Turns a connection string into the ways to connect. tokio-postgres knows only some of libpq's keywords and
//! `sslmode`s, so the others are dealt with here.

use anyhow::{Context, bail};
use native_tls::TlsConnector;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::keywords::{self, Keywords};
use super::tls::connector;

const PASSED_ON: [&str; 14] = [
    "user",
    "password",
    "dbname",
    "options",
    "application_name",
    "connect_timeout",
    "channel_binding",
    "sslnegotiation",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "keepalives_retries",
];

pub struct ConnectionInfo {
    /// For each host, the ways to try it.
    pub hosts: Vec<Vec<Config>>,
    pub tls: TlsConnector,
    /// Where it is, without credentials.
    pub address: String,
    pub name: String,
    keywords: Keywords,
}

impl ConnectionInfo {
    /// The same database, role and options on another server.
    pub fn at(&self, host: &str, port: i32) -> anyhow::Result<Self> {
        let mut keywords = self.keywords.clone();
        keywords.remove("hostaddr");
        keywords.extend([("host".into(), host.into()), ("port".into(), port.to_string())]);
        from_keywords(keywords)
    }
}

pub fn parse(text: &str) -> anyhow::Result<ConnectionInfo> {
    from_keywords(keywords::read(text)?)
}

fn from_keywords(keywords: Keywords) -> anyhow::Result<ConnectionInfo> {
    let get = |key: &str| keywords.get(key).map(String::as_str);
    let mode = get("sslmode").unwrap_or(if get("sslrootcert") == Some("system") { "verify-full" } else { "prefer" });
    let ssl_modes: &[SslMode] = match mode {
        "disable" => &[SslMode::Disable],
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
        _ => bail!("sslmode cannot be {mode:?}; use disable, allow, prefer, require, verify-ca or verify-full"),
    };

    let (shared, mut hosts, mut places) = (shared_config(&keywords)?, Vec::new(), Vec::new());
    let list = |key: &str| get(key).unwrap_or_default().split(',').collect::<Vec<_>>();
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    for place in 0..names.len().max(addresses.len()) {
        let entry = |list: &[&str]| list.get(place).filter(|entry| !entry.is_empty()).map(|entry| entry.to_string());
        let name = entry(&names).or(entry(&addresses)).unwrap_or("/var/run/postgresql".into());
        let port = if ports.len() == 1 { ports[0].into() } else { entry(&ports).unwrap_or("5432".into()) };
        // Not shown: in a URL whose password is not escaped, it may be part of that.
        let port = port.parse().ok().context("a port is not a number; percent-encode any / or @ in a password")?;
        let mut config = shared.clone();
        config.host(&name).port(port);
        if let Some(password) =
            get("password").is_none().then(|| keywords::stored_password(&keywords, &name, port)).flatten()
        {
            config.password(password);
        }
        if let Some(address) = entry(&addresses) {
            config.hostaddr(address.parse().context("hostaddr is not an address")?);
        }
        let modes = if name.starts_with('/') { &[SslMode::Disable] } else { ssl_modes };
        hosts.push(modes.iter().map(|mode| config.clone().ssl_mode(*mode).clone()).collect());
        places.push(format!("{}:{port}", name.rsplit('@').next().unwrap_or_default()));
    }
    let tls = connector(if places.iter().all(|place| place.starts_with('/')) { "disable" } else { mode }, &keywords)?;
    let name = get("dbname").or(get("user")).unwrap_or_default().to_owned();
    Ok(ConnectionInfo { hosts, tls, address: format!("{}/{name}", places.join(",")), name, keywords })
}

fn shared_config(keywords: &Keywords) -> anyhow::Result<Config> {
    let passed_on = keywords.iter().filter(|(key, _)| PASSED_ON.contains(&key.as_str()));
    let pair = |(key, value): (&String, &String)| {
        format!(
            "{}='{}' ",
            key.replace("keepalives_count", "keepalives_retries"),
            value.replace('\\', r"\\").replace('\'', r"\'")
        )
    };
    Ok(format!("tcp_user_timeout=10000 {}", passed_on.map(pair).collect::<String>()).parse()?)
}
