mod data;
mod error;
mod host;
mod sql;
mod time;
fn load(_h: &host::Host) -> error::Result<()> {
    Ok(())
}
