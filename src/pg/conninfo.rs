//! Connection strings. libpq completes one from the `PG*` variables, the service file, the password file and the
//! certificates anew for each connection, so what is rotated there is taken up.

use crate::error::{Result, error, remember_secret};
use crate::host::libpq::{self, Connection};
use crate::time::WAIT_LIMIT;
use std::collections::BTreeMap;

/// The keywords whose values let somebody log in.
const SECRETS: [&str; 5] = ["password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"];

/// The keywords that a connection string sets, in either of its forms.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn parse(text: &str) -> Result<Self> {
        let Some(settings) = libpq::parse_keywords(text).map(Self) else {
            // libpq's own message would quote a part, which may be the password.
            remember_secret(text);
            let forms = "'keyword=value ...' nor a postgresql:// URL";
            return Err(error!(
                Invalid,
                "the Postgres connection string is neither {forms}, or has an unknown keyword"
            ));
        };
        for secret in SECRETS.iter().filter_map(|keyword| settings.0.get(*keyword)) {
            remember_secret(secret);
            remember_secret(text);
        }
        Ok(settings)
    }

    /// What anybody may see, and the passwords.
    pub fn split_secrets(self) -> (Self, Self) {
        let (secret, public) = self.0.into_iter().partition(|(keyword, _)| SECRETS.contains(&keyword.as_str()));
        (Self(public), Self(secret))
    }

    /// As a connection string.
    pub fn text(&self) -> String {
        let pair = |(keyword, value): (&String, &String)| {
            let is_plain = !value.is_empty() && !value.contains(|c: char| c.is_whitespace() || c == '\'' || c == '\\');
            match is_plain {
                true => format!("{keyword}={value}"),
                false => format!("{keyword}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'")),
            }
        };
        self.0.iter().map(pair).collect::<Vec<_>>().join(" ")
    }

    pub fn connect(&self) -> Result<Connection> {
        let given = |keyword, variable| self.0.get(keyword).cloned().or_else(|| std::env::var(variable).ok());
        // Zero is for ever.
        let seconds = given("connect_timeout", "PGCONNECT_TIMEOUT").and_then(|text| text.trim().parse().ok());
        let seconds = seconds.filter(|seconds| *seconds > 0).unwrap_or(10).min(WAIT_LIMIT.as_secs()).to_string();
        let mut keywords =
            vec![("fallback_application_name", "lakefront"), ("keepalives_idle", "10"), ("keepalives_interval", "5")];
        if given("host", "PGHOST").or(given("hostaddr", "PGHOSTADDR")).is_some_and(|hosts| hosts.contains(',')) {
            keywords.push(("target_session_attrs", "read-write"));
        }
        let text = self.text();
        keywords.extend([("dbname", text.as_str()), ("connect_timeout", &seconds), ("client_encoding", "UTF8")]);
        Connection::open(&keywords, WAIT_LIMIT)
    }
}

/// Keeps the password of a connection string out of errors, also where DuckDB quotes the string.
pub fn remember_password(text: &str) {
    let _ = Settings::parse(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_value_reads_back(value in "[a'\\\\ =é\n]{0,6}") {
            let settings = Settings([("options".into(), value), ("user".into(), "me".into())].into());
            assert!(Settings::parse(&settings.text()).unwrap() == settings);
        }
    }

    #[test]
    fn the_passwords_of_a_url_are_taken_out() {
        let url = "postgresql://me:p%20w'%2F@[::1]:1,b:2/d?sslpassword=k3y-phrase";
        let (public, secret) = Settings::parse(url).unwrap().split_secrets();
        assert_eq!(public.text(), "dbname=d host=::1,b port=1,2 user=me");
        assert_eq!(secret.text(), r"password='p w\'/' sslpassword=k3y-phrase");
    }

    #[test]
    fn a_malformed_string_is_refused_and_not_repeated() {
        for text in ["password='hunter2", "hunter2", "a b=hunter2", "postgres://h?hunter2"] {
            assert!(!Settings::parse(text).err().unwrap().message.contains("hunter2"));
        }
    }
}
