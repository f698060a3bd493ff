//! Reads a connection string as libpq does, and as hosts and frameworks write one.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::environment::variable;

pub type Keywords = BTreeMap<String, String>;

/// The keywords that are honoured, each with any variable and default.
const HONOURED: &str = "host:PGHOST hostaddr:PGHOSTADDR port:PGPORT:5432 user:PGUSER password:PGPASSWORD passfile:PGPASSFILE
    dbname:PGDATABASE options:PGOPTIONS application_name:PGAPPNAME:firemoot connect_timeout:PGCONNECT_TIMEOUT:10
    channel_binding:PGCHANNELBINDING sslmode:PGSSLMODE requiressl:PGREQUIRESSL sslnegotiation:PGSSLNEGOTIATION
    sslrootcert:PGSSLROOTCERT sslcert:PGSSLCERT sslkey:PGSSLKEY sslcertmode:PGSSLCERTMODE sslsni:PGSSLSNI
    ssl_min_protocol_version:PGSSLMINPROTOCOLVERSION ssl_max_protocol_version:PGSSLMAXPROTOCOLVERSION ssl sslaccept
    gssencmode:PGGSSENCMODE tcp_user_timeout keepalives keepalives_idle keepalives_interval keepalives_count keepalives_retries";

/// A connection would be less safe, or go elsewhere, if these were passed over.
const REFUSED: &str = "sslcrl:PGSSLCRL sslcrldir:PGSSLCRLDIR require_auth:PGREQUIREAUTH requirepeer:PGREQUIREPEER
    service:PGSERVICE sslpassword sslidentity replication oauth_issuer";

/// These are about the application's own pool, schema or encoding, or choose among servers of which only one takes writes.
const WITHOUT_EFFECT: &str = "client_encoding target_session_attrs load_balance_hosts fallback_application_name sslcompression
    krbsrvname gsslib gssdelegation min_protocol_version max_protocol_version sslkeylogfile
    schema search_path currentSchema pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size supa
    pool encoding timeout checkout_timeout idle_timeout reaping_frequency prepared_statements advisory_locks schema_search_path
    min_messages conn_max_age prepared_statement_cache_size pool_max_conns pool_min_conns uselibpqcompat
    serverVersion charset timezone TimeZone";

/// Each entry's keyword, variable and default.
fn entries(list: &str) -> impl Iterator<Item = [&str; 3]> {
    list.split_whitespace().map(|entry| {
        let mut parts = entry.split(':');
        [(); 3].map(|()| parts.next().unwrap_or_default())
    })
}

pub fn read(text: &str) -> anyhow::Result<Keywords> {
    let scheme = Regex::new(r"(?i)^(postgres|postgresql|postgis|pgsql)(\+\w+)?://").expect("a valid pattern");
    let text = text.trim();
    let mut keywords = match scheme.find(text) {
        Some(found) => url_keywords(&text[found.end()..]),
        None => paired_keywords(text)?,
    };
    keywords.retain(|key, value| !value.is_empty() && entries(WITHOUT_EFFECT).all(|[known, ..]| known != key));
    for [key, name, default] in entries(HONOURED).chain(entries(REFUSED)).filter(|[_, name, _]| !name.is_empty()) {
        if !keywords.contains_key(key) {
            keywords.extend(
                variable(name)?.or((!default.is_empty()).then(|| default.into())).map(|value| (key.into(), value)),
            );
        }
    }

    for (key, value) in &keywords {
        if entries(REFUSED).any(|[refused, ..]| refused == key)
            || (value == "require" && ["gssencmode", "sslcertmode"].contains(&key.as_str()))
        {
            bail!("{key} is not supported, and is too important to ignore; remove it from the URL or the environment");
        }
        ensure!(entries(HONOURED).any(|[known, ..]| known == key), "there is no option {key}");
    }
    // Other drivers' words for sslmode.
    let is = |key: &str, values: &[&str]| {
        keywords.get(key).is_some_and(|value| values.contains(&value.to_lowercase().as_str()))
    };
    if is("sslaccept", &["strict"]) || is("ssl", &["verify-full", "verify-ca"]) {
        keywords.insert("sslmode".into(), "verify-full".into());
        keywords.entry("sslrootcert".into()).or_insert("system".into());
    } else if (is("requiressl", &["1"])
        || is("sslmode", &["no-verify"])
        || is("ssl", &["true", "1", "require", "no-verify"]))
        && !is("sslmode", &["verify-ca", "verify-full"])
    {
        keywords.insert("sslmode".into(), "require".into());
    }
    Ok(keywords)
}

/// From `passfile` or `~/.pgpass`, unless others can read that.
pub fn stored_password(keywords: &Keywords, host: &str, port: u16) -> Option<String> {
    let path = keywords.get("passfile").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
    let text =
        (path.metadata().ok()?.permissions().mode() & 0o77 == 0).then(|| std::fs::read_to_string(path).ok())??;
    let (user, host) = (keywords.get("user")?, if host.starts_with('/') { "localhost" } else { host });
    let wanted = [host, &port.to_string(), keywords.get("dbname").unwrap_or(user), user];
    let field = |value: &str| format!(r"(?:\*|{}):", regex::escape(&value.replace('\\', r"\\").replace(':', r"\:")));
    let line = Regex::new(&format!(r"(?m)^{}((?:\\.|[^:\r\n])*)", wanted.map(field).concat())).ok()?;
    Some(Regex::new(r"\\(.)").expect("a valid pattern").replace_all(&line.captures(&text)?[1], "$1").into())
}

/// `[user[:password]@][host][:port][,...][/dbname][?keyword=value&...]`
fn url_keywords(rest: &str) -> Keywords {
    // A password may hold a question mark and a parameter an @, so the query starts at the first ? before a keyword.
    let start = Regex::new(r"\?\w+=").expect("a valid pattern").find(rest).map_or(rest.len(), |found| found.start());
    let (rest, query) = (&rest[..start], rest.get(start + 1..).unwrap_or_default());
    let parts = Regex::new(r"(?s)^(?:([^:@/]*)(?::([^/]*))?@)?([^/?]*)/?([^?]*)").expect("a valid pattern");
    let parts = parts.captures(rest).expect("every part is optional");
    let part = |place| parts.get(place).map_or("", |part| part.as_str());
    let (hosts, ports): (Vec<&str>, Vec<&str>) = part(3)
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let query = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let fixed = [("user", part(1)), ("password", part(2)), ("host", &hosts), ("port", &ports), ("dbname", part(4))];
    fixed
        .into_iter()
        .chain(query)
        .map(|(key, value)| (key.into(), percent_decode_str(value).decode_utf8_lossy().into()))
        .collect()
}

fn paired_keywords(text: &str) -> anyhow::Result<Keywords> {
    let pair = Regex::new(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))\s*").expect("a valid pattern");
    let escape = Regex::new(r"\\(.)").expect("a valid pattern");
    ensure!(
        pair.replace_all(text, "").is_empty(),
        "expected postgres://user:password@host/database, or key=value pairs"
    );
    let value = |found: &regex::Captures<'_>| {
        found.get(2).or(found.get(3)).map(|value| escape.replace_all(value.as_str(), "$1").into())
    };
    Ok(pair.captures_iter(text).map(|found| (found[1].into(), value(&found).unwrap_or_default())).collect())
}
