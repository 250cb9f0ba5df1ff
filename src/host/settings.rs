//! Keeps the user's settings from changing what our queries do.
//!
//! A connection follows the global value of each setting that it has not set for itself. So ours set those that matter,
//! in [`PINS`]. Other extensions make connections that we cannot reach, and what those need is a [`Requirement`].
//! test/system/settings.py says of every setting of DuckDB which it is, if either.

use super::Connection;
use super::context::ClientContext;
use crate::error::{Result, bail};
use crate::sql;
use parking_lot::Mutex;
use std::ffi::CStr;
use std::sync::{Arc, Weak};

struct Pin {
    name: &'static CStr,
    /// As DuckDB shows it.
    value: &'static str,
    /// Whether another value could give wrong rows, or stop all work. The others cost time, or fail a rare query.
    is_vital: bool,
}

const fn vital(name: &'static CStr, value: &'static str) -> Pin {
    Pin { name, value, is_vital: true }
}

const fn preferred(name: &'static CStr, value: &'static str) -> Pin {
    Pin { name, value, is_vital: false }
}

const PINS: &[Pin] = &[
    vital(c"default_collation", ""),
    vital(c"default_null_order", "NULLS_LAST"),
    vital(c"immediate_transaction_mode", "false"),
    preferred(c"Calendar", "gregorian"),
    preferred(c"disable_timestamptz_casts", "false"),
    // Against plain SQL that commits without a break, what counts is the number of attempts. These take 2 s at most.
    preferred(c"ducklake_max_retry_count", "40"),
    preferred(c"ducklake_retry_backoff", "1.1"),
    preferred(c"ducklake_retry_wait_ms", "5"),
    preferred(c"ducklake_write_deletion_vectors", "false"),
    preferred(c"ieee_floating_point_ops", "true"),
    preferred(c"integer_division", "false"),
    preferred(c"lambda_syntax", "DEFAULT"),
    preferred(c"max_expression_depth", "1000"),
    preferred(c"old_implicit_casting", "false"),
    preferred(c"preserve_identifier_case", "true"),
    // It turns off the globs by which a commit finds its files.
    preferred(c"s3_url_compatibility_mode", "false"),
    preferred(c"scalar_subquery_error_on_multiple_rows", "true"),
    // On each missing table, DuckDB would look through every attached database for a name to suggest.
    preferred(c"catalog_error_max_schemas", "0"),
];

/// Which of [`PINS`] a connection has tried to set, and which of those the user's lock has refused. One bit each.
#[derive(Clone, Copy, Default)]
pub(super) struct Pinned {
    tried: u64,
    refused: u64,
}

impl Connection {
    /// Sets what it has not tried yet, as far as the extensions are loaded. The vital ones are set at `LOAD`, since the
    /// user may lock the configuration at any time. The rest would take too long then.
    pub(super) fn pin_settings(&self, vital_only: bool) -> Result<()> {
        for (index, pin) in PINS.iter().enumerate().filter(|(_, pin)| pin.is_vital || !vital_only) {
            let (Pinned { tried, refused }, bit) = (self.pinned.get(), 1 << index);
            if tried & bit == 0 && self.setting(pin.name).is_some() {
                let is_set = self.try_set(&pin.name.to_string_lossy(), &sql::literal(pin.value))?;
                self.pinned.set(Pinned { tried: tried | bit, refused: refused | if is_set { 0 } else { bit } });
            }
        }
        Ok(())
    }

    /// Fails if the configuration was locked before `LOAD`, with a value that we cannot work under.
    pub(super) fn check_pins(&self) -> Result<()> {
        let refused = PINS.iter().enumerate().filter(|(index, _)| self.pinned.get().refused & 1 << index != 0);
        for (_, Pin { name, value, .. }) in refused.filter(|(_, pin)| pin.is_vital) {
            if let Some(found) = self.setting(name).filter(|found| !found.eq_ignore_ascii_case(value)) {
                let name = name.to_string_lossy();
                bail!(
                    Unavailable,
                    "{name} is '{found}', and lock_configuration keeps lakefront's own connections from using another \
                     value: LOAD lakefront before you lock the configuration, or add {name} to allowed_configs"
                );
            }
        }
        Ok(())
    }

    /// Runs `work` with a setting changed for this connection, or unchanged if the user's lock forbids that. `value` is SQL.
    pub fn with_setting<T>(&self, name: &str, value: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.try_setting(name, value, |_| work())
    }

    /// As [`Connection::with_setting`], for work that must know whether the setting was changed.
    pub fn try_setting<T>(&self, name: &str, value: &str, work: impl FnOnce(bool) -> Result<T>) -> Result<T> {
        let old = self.setting(&super::handle::c_string(name)?);
        let is_set = self.try_set(name, value)?;
        let outcome = crate::error::guard(|| work(is_set));
        if is_set {
            // This fails only if the lock came meanwhile or the database runs nothing, and must not hide the outcome.
            let _ = match old.filter(|_| PINS.iter().any(|pin| pin.name.to_bytes() == name.as_bytes())) {
                Some(old) => self.try_set(name, &sql::literal(&old)).map(drop),
                None => self.execute(&format!("RESET SESSION {name}")),
            };
        }
        outcome
    }

    /// Returns false if the configuration is locked. That is no error, as an error would end an open transaction.
    fn try_set(&self, name: &str, value: &str) -> Result<bool> {
        let is_allowed = || {
            let allowed = self.setting(c"allowed_configs").unwrap_or_default();
            allowed.split(['[', ']', ',', ' ', '\'']).any(|allowed| allowed == name)
        };
        if self.is_configuration_locked() && !is_allowed() {
            return Ok(false);
        }
        self.execute(&format!("SET SESSION {name} = {value}")).map(|()| true)
    }

    /// The one by which other connections than ours compare text, unless they go by its bytes.
    pub fn global_collation(&self) -> Result<Option<String>> {
        Ok(self
            .pool()?
            .global_setting(c"default_collation")
            .filter(|name| !["", "binary", "c", "posix"].contains(&&*name.to_lowercase())))
    }

    pub fn is_configuration_locked(&self) -> bool {
        self.setting(c"lock_configuration").as_deref() == Some("true")
    }
}

/// A global value without which another extension's connections go wrong.
pub struct Requirement {
    pub name: &'static CStr,
    /// Any of these will do, as DuckDB shows them. So will none at all.
    pub values: &'static [&'static str],
    /// What would happen, to follow "under which".
    pub harm: &'static str,
}

/// A requirement holds until the last copy of this is dropped.
#[derive(Clone)]
pub struct Required(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

#[derive(Default)]
pub(super) struct Requirements(Mutex<Vec<(&'static Requirement, Weak<()>)>>);

impl Requirements {
    pub fn add(&self, requirement: &'static Requirement) -> Required {
        let mut all = self.0.lock();
        all.retain(|(_, holders)| holders.strong_count() > 0);
        let same = all.iter().find(|(known, _)| known.name == requirement.name);
        Required(same.and_then(|(_, holders)| holders.upgrade()).unwrap_or_else(|| {
            let holder = Arc::new(());
            all.push((requirement, Arc::downgrade(&holder)));
            holder
        }))
    }

    /// `plain` is a connection that has set nothing for itself.
    pub fn check(&self, plain: &ClientContext) -> Result<()> {
        for (Requirement { name, values, harm }, _) in self.0.lock().iter().filter(|(_, held)| held.strong_count() > 0)
        {
            let is_bad = |found: &String| !values.iter().any(|value| value.eq_ignore_ascii_case(found));
            if let Some(found) = plain.setting(name).filter(is_bad) {
                bail!(
                    Unavailable,
                    "the global setting {0} is '{found}', under which {harm}: run SET GLOBAL {0} = '{1}' (before any \
                     lock_configuration). SET SESSION gives your own connection another value",
                    name.to_string_lossy(),
                    values.first().unwrap_or(&"")
                );
            }
        }
        Ok(())
    }
}
