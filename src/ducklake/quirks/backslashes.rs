//! Stock DuckLake writes its text literals as the SQL standard has them, and does not tell Postgres so. Under
//! `standard_conforming_strings = off` the server takes their backslashes for escapes: names, statistics and inlined
//! values are then altered or refused. So the catalog's connections are made anew, with the setting on.

use crate::data::Value;
use crate::ducklake::{Catalog, Lake};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::pg::{Session, Settings};
use crate::sql;

const ADVICE: &str = "Postgres has standard_conforming_strings off, under which DuckLake alters backslashes: \
                      run ALTER ROLE CURRENT_USER SET standard_conforming_strings = on there";

impl Lake {
    /// Follows the internal attachment's `ATTACH`, which would bring the plain connections back. A server that needs nothing is sent
    /// nothing, since some poolers refuse the keyword `options`.
    pub fn keep_backslashes(&self, connection: &Connection, postgres: &Session) -> Result<()> {
        let query = "SELECT current_setting('standard_conforming_strings')";
        let conforms = || self.native_value(connection, query).map(|setting| setting == Value::from("on"));
        if conforms()? {
            return Ok(());
        }
        // The rest of such a connection is in places that cannot be read.
        if !self.path.starts_with("postgres") || self.options.contains_key("metadata_parameters") {
            bail!(Invalid, "{ADVICE}");
        }
        let Catalog::Postgres(text) = Catalog::of_kind("postgres", &self.path)? else { return Ok(()) };
        let mut settings = Settings::parse(&text)?;
        let options = settings.0.remove("options").map_or_else(|| postgres.startup_options(), Ok)?;
        settings.0.insert("options".into(), format!("{options} -c standard_conforming_strings=on"));
        let for_catalog = |(option, value): (&String, &String)| {
            Some(format!("{} {}", sql::identifier(option.strip_prefix("meta_")?), sql::literal(value)))
        };
        let mut options: Vec<_> = self.options.iter().filter_map(for_catalog).collect();
        options.push(format!("HIDDEN {}", !self.options.contains_key("metadata_catalog")));
        options.extend(self.read_only.then(|| "READ_ONLY".into()));
        let (path, name) = (format!("postgres:{}", settings.text()), sql::identifier(&self.metadata_catalog));
        connection
            .attach(&format!("ATTACH OR REPLACE {} AS {name} ({})", sql::literal(&path), sql::list(options)))
            .map_err(|cause| error!(Invalid, "{ADVICE} ({cause})"))?;
        if !conforms()? {
            bail!(Invalid, "{ADVICE}");
        }
        Ok(())
    }
}
