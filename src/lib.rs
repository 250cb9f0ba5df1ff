mod data;
mod disk;
mod error;
mod fault;
mod host;
mod s3;
mod sql;
mod time;
fn load(_h: &host::Host) -> error::Result<()> {
    Ok(())
}
