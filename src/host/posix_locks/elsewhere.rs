//! Other systems keep the locks that SQLite and DuckDB take. Those of Windows belong to an open file already.

#![allow(dead_code)]

pub mod sqlite {
    pub struct Frozen;

    pub fn protect(_file: &std::path::Path) {}

    pub fn freeze() -> Frozen {
        Frozen
    }

    pub fn forget_inherited(_frozen: Frozen) {}
}

pub mod duckdb {
    pub use super::sqlite::{Frozen, freeze};

    pub fn protect(_file: &std::path::Path, _read_only: bool) -> crate::error::Result<()> {
        Ok(())
    }

    pub fn forget_inherited(_frozen: Frozen, _give_up: fn(libc::c_int)) {}
}
