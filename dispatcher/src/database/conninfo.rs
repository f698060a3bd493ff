//! Reads a libpq connection string. tokio-postgres reads all of it but the certificate options
//! and three of the six `sslmode`s, so those are taken out first.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use native_tls::{Certificate, Identity, TlsConnector};
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

const TLS_KEYS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub struct ConnectionInfo {
    pub config: Config,
    /// The ways to try, in order.
    pub ssl_modes: &'static [SslMode],
    pub tls: TlsConnector,
}

pub fn parse(text: &str) -> anyhow::Result<ConnectionInfo> {
    let (rest, tls_options) = take_tls_options(text.trim());
    if !is_url(&rest) && !rest.contains('=') {
        bail!("expected postgres://user:password@host/database, or key=value pairs");
    }
    let mut config: Config = rest.parse()?;
    fill_in_defaults(&mut config);

    let option = |key: &str| tls_options.get(key).map(String::as_str);
    let default_mode = if option("sslrootcert") == Some("system") { "verify-full" } else { "prefer" };
    let mode = option("sslmode").unwrap_or(default_mode);
    let only_sockets =
        config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
    let ssl_modes: &[SslMode] = match mode {
        "disable" => &[SslMode::Disable],
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
        _ => bail!("sslmode cannot be {mode:?}; use disable, allow, prefer, require, verify-ca or verify-full"),
    };
    let (ssl_modes, mode) = if only_sockets { (&[SslMode::Disable][..], "disable") } else { (ssl_modes, mode) };
    Ok(ConnectionInfo { config, ssl_modes, tls: connector(mode, &tls_options)? })
}

fn is_url(text: &str) -> bool {
    text.starts_with("postgres://") || text.starts_with("postgresql://")
}

fn take_tls_options(text: &str) -> (String, HashMap<String, String>) {
    let mut taken = HashMap::new();
    let mut take = |key: &str, value: String| {
        taken.extend(TLS_KEYS.contains(&key).then(|| (key.to_owned(), value)));
        TLS_KEYS.contains(&key)
    };
    let rest = if is_url(text) {
        // The password comes before the first @, and may hold a question mark.
        let query_from =
            text.find('@').filter(|at| !text[text.find("//").unwrap_or(0) + 2..*at].contains('/')).unwrap_or(0);
        let (base, query) = text.split_at(text[query_from..].find('?').map_or(text.len(), |at| query_from + at));
        let is_kept = |pair: &&str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            !pair.is_empty() && !take(key, percent_decode_str(value).decode_utf8_lossy().into())
        };
        let kept: Vec<&str> = query.trim_start_matches('?').split('&').filter(is_kept).collect();
        if kept.is_empty() { base.into() } else { format!("{base}?{}", kept.join("&")) }
    } else {
        let pair = Regex::new(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))").expect("a valid pattern");
        let escape = Regex::new(r"\\(.)").expect("a valid pattern");
        let keep = |found: &Captures<'_>| {
            let value = found.get(2).or(found.get(3)).map_or("", |value| value.as_str());
            if take(&found[1], escape.replace_all(value, "$1").into()) { String::new() } else { found[0].into() }
        };
        pair.replace_all(text, keep).into()
    };
    (rest, taken)
}

fn fill_in_defaults(config: &mut Config) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host("/var/run/postgresql");
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("firemoot");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(5));
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(10));
    }
    // A standby is of no use until it is promoted.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
}

/// As in libpq: the chain is checked whenever there is a root certificate, and the name only for verify-full.
fn connector(mode: &str, options: &HashMap<String, String>) -> anyhow::Result<TlsConnector> {
    let read = |key: &str, default_name: &str| {
        let default = || {
            std::env::home_dir().map(|home| home.join(".postgresql").join(default_name)).filter(|path| path.exists())
        };
        let path = options.get(key).map(PathBuf::from).or_else(default).filter(|_| mode != "disable");
        path.map(|path| std::fs::read(&path).with_context(|| format!("cannot read {key} {}", path.display())))
            .transpose()
    };
    let mut tls = TlsConnector::builder();
    postgres_native_tls::set_postgresql_alpn(&mut tls);
    tls.danger_accept_invalid_hostnames(mode != "verify-full");

    if options.get("sslrootcert").is_some_and(|path| path == "system") {
        if !matches!(mode, "verify-full" | "disable") {
            bail!("sslrootcert=system needs sslmode=verify-full");
        }
    } else if let Some(pem) = read("sslrootcert", "root.crt")? {
        tls.disable_built_in_roots(true);
        for certificate in Certificate::stack_from_pem(&pem).context("sslrootcert is not PEM")? {
            tls.add_root_certificate(certificate);
        }
    } else if mode.starts_with("verify") {
        bail!("sslmode={mode} needs a root certificate: add sslrootcert=FILE, or sslrootcert=system");
    } else {
        tls.danger_accept_invalid_certs(true);
    }

    if let Some(certificate) = read("sslcert", "postgresql.crt")? {
        let key = read("sslkey", "postgresql.key")?.context("sslcert needs sslkey")?;
        tls.identity(
            Identity::from_pkcs8(&certificate, &key).context("sslcert and sslkey must be PEM, the key as PKCS #8")?,
        );
    }
    Ok(tls.build()?)
}
