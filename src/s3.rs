//! The `s3` option: where an S3 server is, and the keys to it.

use crate::data::{FromValue, Value};
use crate::error::{Context, Result, bail, remember_secret};
use crate::host::Connection;
use crate::sql;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct S3Options {
    /// `host:port`, without a scheme.
    pub endpoint: Option<String>,
    pub key_id: Option<String>,
    pub secret: Option<String>,
    pub region: Option<String>,
    pub session_token: Option<String>,
    pub url_style: Option<String>,
    pub ssl: Option<bool>,
}

const FIELDS: &str = "endpoint, key_id, secret, ssl, region, session_token and url_style";

impl S3Options {
    pub fn parse(value: Value) -> Result<Self> {
        let Value::Struct(fields) = value else { bail!(Invalid, "expected a struct with some of {FIELDS}") };
        let mut options = Self::default();
        for (name, value) in fields {
            let field = match name.to_lowercase().as_str() {
                "endpoint" => &mut options.endpoint,
                "key_id" => &mut options.key_id,
                "secret" => &mut options.secret,
                "region" => &mut options.region,
                "session_token" => &mut options.session_token,
                "url_style" => &mut options.url_style,
                "ssl" => {
                    options.ssl = FromValue::from_value(value).context(|| "field ssl")?;
                    continue;
                }
                _ => bail!(Invalid, "there is no field {name}: the fields are {FIELDS}"),
            };
            *field = FromValue::from_value(value).context(|| format!("field {name}"))?;
        }
        if !matches!(options.url_style.as_deref(), None | Some("path" | "vhost")) {
            bail!(Invalid, "url_style is 'path' or 'vhost'");
        }
        Ok(options.completed())
    }

    /// From the `AWS_*` variables, if they hold keys.
    pub fn from_env() -> Option<Self> {
        let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let options = Self {
            endpoint: variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")).or(variable("AWS_ENDPOINT")),
            key_id: Some(variable("AWS_ACCESS_KEY_ID")?),
            secret: Some(variable("AWS_SECRET_ACCESS_KEY")?),
            region: variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")),
            session_token: variable("AWS_SESSION_TOKEN"),
            ..Self::default()
        };
        Some(options.completed())
    }

    /// An endpoint may be given as a URL. One of the user's own is seldom set up for a host name per bucket.
    fn completed(mut self) -> Self {
        if let Some(endpoint) = self.endpoint.take() {
            let (scheme, host) = endpoint.split_once("://").unwrap_or(("https", &endpoint));
            self.ssl.get_or_insert(scheme != "http");
            self.url_style.get_or_insert("path".into());
            self.endpoint = Some(host.trim_end_matches('/').to_owned());
        }
        [&self.key_id, &self.secret, &self.session_token].into_iter().flatten().for_each(|key| remember_secret(key));
        self
    }

    /// Lets DuckDB use these keys for paths that begin with `scope`.
    pub fn create_secret(&self, connection: &Connection, scope: &str) -> Result<()> {
        connection.load_extension("httpfs")?;
        let texts = [
            ("ENDPOINT", &self.endpoint),
            ("KEY_ID", &self.key_id),
            ("SECRET", &self.secret),
            ("REGION", &self.region),
            ("SESSION_TOKEN", &self.session_token),
            ("URL_STYLE", &self.url_style),
        ];
        let mut settings = vec!["TYPE s3".to_owned(), format!("SCOPE {}", sql::literal(scope))];
        settings
            .extend(texts.iter().filter_map(|(name, text)| Some(format!("{name} {}", sql::literal(text.as_ref()?)))));
        settings.extend(self.ssl.map(|ssl| format!("USE_SSL {ssl}")));
        let name = secret_name(scope);
        connection.execute(&format!("CREATE OR REPLACE TEMPORARY SECRET {name} ({})", sql::list(settings)))
    }
}

impl FromValue for S3Options {
    fn from_value(value: Value) -> Result<Self> {
        Self::parse(value)
    }
}

fn secret_name(scope: &str) -> String {
    format!("__lakefront_{:016x}", xxh3_64(scope.as_bytes()))
}

/// DuckDB uses the secret with the longest scope, so ours for a data path hides any wider one that the user makes when
/// our keys have expired. Drops ours if it is refused where the user's works, and says whether it did.
pub fn retire_secret(connection: &Connection, scope: &str) -> bool {
    let list =
        || connection.execute(&format!("FROM glob({})", sql::literal(&format!("{}.lakefront*", sql::glob(scope)))));
    let retire = || {
        connection.execute(&format!("DROP TEMPORARY SECRET {}", secret_name(scope)))?;
        list()
    };
    covers(connection, scope, &secret_name(scope)).unwrap_or(false)
        && list().is_err()
        && connection.transaction(retire).is_ok()
}

/// Whether one of DuckDB's secrets covers a path. Without one, a request would go to a server that the user never named.
pub fn has_secret(connection: &Connection, path: &str) -> Result<bool> {
    covers(connection, path, "")
}

fn covers(connection: &Connection, path: &str, except: &str) -> Result<bool> {
    let scopes = format!("SELECT unnest(scope) AS scope FROM duckdb_secrets() WHERE name <> {}", sql::literal(except));
    connection.value(&format!(
        "SELECT EXISTS (FROM ({scopes}) WHERE scope <> '' AND starts_with({}, scope))",
        sql::literal(path)
    ))
}
