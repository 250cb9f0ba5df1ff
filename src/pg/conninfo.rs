//! Connection strings, completed from the `PG*` variables and the password file as libpq completes them.
//!
//! DuckDB reaches the catalog through libpq, and we must end up in the same database. `tokio_postgres` parses only part
//! of that language, so the string is taken apart here.

use super::tls::Tls;
use crate::error::{Result, bail, error, remember_secret};
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;

type Keywords = BTreeMap<String, String>;

const VARIABLES: [(&str, &str); 21] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
];

/// Demands that libpq would meet and we cannot. To pass over one would make the connection weaker than was asked.
const UNMET: [&str; 4] = ["sslcrl", "sslcrldir", "require_auth", "requirepeer"];

/// The keywords that `tokio_postgres` reads as libpq does.
const PASSED_ON: [&str; 10] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
    "application_name",
    "connect_timeout",
    "channel_binding",
];

#[derive(Clone)]
pub struct Settings {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self> {
        let mut keywords = keywords(text)?;
        for (keyword, variable) in VARIABLES {
            if let Ok(value) = std::env::var(variable) {
                keywords.entry(keyword.to_owned()).or_insert(value);
            }
        }
        keywords.retain(|_, value| !value.is_empty());
        if keywords.contains_key("service") {
            bail!(
                Invalid,
                "lakefront does not read Postgres service files: spell the connection out in the option wal"
            );
        }
        let needs_gss = keywords.get("gssencmode").is_some_and(|mode| mode == "require").then_some("gssencmode");
        if let Some(keyword) = UNMET.into_iter().find(|keyword| keywords.contains_key(*keyword)).or(needs_gss) {
            bail!(Invalid, "the WAL's connection cannot honour {keyword}: give the option wal, with {keyword}=''");
        }
        if !keywords.contains_key("host") {
            let host = keywords.get("hostaddr").cloned().unwrap_or_else(|| default_host(keywords.get("port")));
            keywords.insert("host".into(), host);
        }
        if let Some(password) = keywords.get("password").cloned().or_else(|| filed_password(&keywords)) {
            remember_secret(&password);
            keywords.insert("password".into(), password);
        }
        let pair = |keyword: &&str| {
            Some(format!("{keyword}='{}' ", keywords.get(*keyword)?.replace('\\', "\\\\").replace('\'', "\\'")))
        };
        let pairs: String = PASSED_ON.iter().filter_map(pair).collect();
        let mut config: Config = format!("application_name=lakefront connect_timeout=10 {pairs}").parse()?;
        let tls = Tls::new(|keyword| keywords.get(keyword).map(String::as_str))?;
        // Postgres offers no TLS on a Unix socket, and libpq asks for none there.
        let is_local = keywords.get("host").is_some_and(|host| host.starts_with('/'));
        config.ssl_mode(if is_local { tokio_postgres::config::SslMode::Disable } else { tls.mode });
        config.keepalives_idle(Duration::from_secs(10)).keepalives_interval(Duration::from_secs(5));
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { config, tls })
    }
}

/// Keeps the password of a connection string out of errors, also where DuckDB quotes the string.
pub fn remember_password(text: &str) {
    let _ = keywords(text);
}

fn keywords(text: &str) -> Result<Keywords> {
    let url = text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://"));
    let keywords = url.map_or_else(|| read_pairs(text), read_url);
    if keywords.as_ref().is_none_or(|keywords| keywords.contains_key("password")) {
        remember_secret(text);
    }
    let mut keywords = keywords.ok_or_else(|| {
        error!(Invalid, "the Postgres connection string is neither 'keyword=value ...' nor a postgresql:// URL")
    })?;
    keywords.get("password").into_iter().for_each(|password| remember_secret(password));
    // JDBC's spelling, and an old one.
    if keywords.remove("ssl").as_deref() == Some("true") || keywords.remove("requiressl").as_deref() == Some("1") {
        keywords.entry("sslmode".into()).or_insert("require".into());
    }
    Ok(keywords)
}

fn read_pairs(mut text: &str) -> Option<Keywords> {
    let mut keywords = Keywords::new();
    while !text.trim().is_empty() {
        let (keyword, rest) = text.split_once('=').filter(|(keyword, _)| keyword.split_whitespace().count() == 1)?;
        let rest = rest.trim_start();
        let is_quoted = rest.starts_with('\'');
        let mut characters = rest[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                None if is_quoted => return None,
                _ => break,
            }
        }
        keywords.insert(keyword.trim().to_owned(), value);
        text = characters.as_str();
    }
    Some(keywords)
}

/// Not a URL by the web's rules: it may have several hosts, or none.
fn read_url(text: &str) -> Option<Keywords> {
    // The login goes first, since a password may hold a question mark.
    let (login, text) = text.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", text));
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (servers, dbname) = text.split_once('/').unwrap_or((text, ""));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((server, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut parts =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)];
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        parts.push(parameter.split_once('=')?);
    }
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(keyword, value)| Some((decode(keyword)?, decode(value)?))).collect()
}

/// The folder that holds the server's socket. Which one libpq uses depends on how it was built.
fn default_host(port: Option<&String>) -> String {
    let socket = format!(".s.PGSQL.{}", port.map_or("5432", String::as_str));
    let folder = ["/tmp", "/var/run/postgresql"].into_iter().find(|folder| Path::new(folder).join(&socket).exists());
    folder.unwrap_or("localhost").to_owned()
}

fn filed_password(keywords: &Keywords) -> Option<String> {
    let file = keywords.get("passfile").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
    let user = keywords.get("user").cloned().or_else(|| std::env::var("USER").ok()).unwrap_or_default();
    let get = |keyword, default| keywords.get(keyword).map_or(default, String::as_str);
    let hosts = get("host", "").split(',').map(|host| if host.starts_with('/') { "localhost" } else { host });
    let wanted = [hosts.collect(), get("port", "5432").split(',').collect(), vec![get("dbname", &user)], vec![&user]];
    std::fs::read_to_string(file).ok()?.lines().find_map(|line| password_in(line, &wanted))
}

/// A line of the password file is `host:port:database:user:password`, with `*` for any and `\` to escape.
fn password_in(line: &str, wanted: &[Vec<&str>; 4]) -> Option<String> {
    let mut fields = vec![String::new()];
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.extend(characters.next()),
            _ => fields.last_mut()?.push(character),
        }
    }
    let matches = wanted.iter().zip(&fields).all(|(wanted, field)| field == "*" || wanted.contains(&field.as_str()));
    fields.into_iter().nth(4).filter(|_| matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_keywords() {
        let pairs = keywords(r"host=::1,b port = 1,2 user=me password='p w\'/' dbname=d sslmode=require").unwrap();
        assert_eq!(pairs["password"], "p w'/");
        assert_eq!(keywords("postgresql://me:p%20w'%2F@[::1]:1,b:2/d?sslmode=require").unwrap(), pairs);
    }

    #[test]
    fn a_url_is_cut_where_libpq_cuts_it() {
        let found = keywords("postgresql://me:why?not@h/d?ssl=true&application_name=a@b").unwrap();
        assert_eq!(
            found,
            keywords("user=me password=why?not host=h dbname=d sslmode=require application_name=a@b").unwrap()
        );
    }

    #[test]
    fn a_demand_that_cannot_be_met_is_refused() {
        for text in ["sslcrl=list.pem", "require_auth=scram-sha-256", "gssencmode=require"] {
            assert!(Settings::parse(text).err().unwrap().message.contains("cannot honour"));
        }
    }

    #[test]
    fn a_malformed_string_is_refused_and_not_repeated() {
        for text in ["password='hunter2", "hunter2", "a b=hunter2", "postgres://h?hunter2"] {
            assert!(!keywords(text).unwrap_err().message.contains("hunter2"));
        }
    }

    #[test]
    fn the_password_file_has_wildcards_and_escapes() {
        let wanted = [vec!["h"], vec!["5432"], vec!["d"], vec!["me"]];
        assert_eq!(password_in(r"h:*:d:me:a\:b", &wanted).unwrap(), "a:b");
        assert_eq!(password_in("h:*:other:me:a", &wanted), None);
    }
}
