//! What a Postgres catalog needs beyond stock DuckLake's `ATTACH`, however its server is set up.

mod backslashes;
mod conflicts;
mod passwords;
mod publications;

pub use conflicts::RIVALS_KEYS;
pub use passwords::{drop_secret, hide_passwords};
