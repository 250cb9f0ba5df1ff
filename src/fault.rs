//! Named fail points. They exist only with the `failpoints` feature, and are set by the variable `FAILPOINTS`.

use crate::error::Result;

/// `return(kill)` ends the process here, `return(stop)` freezes it, and `return` gives an error.
#[cfg(feature = "failpoints")]
pub fn point(name: &str) -> Result<()> {
    static SETUP: std::sync::Once = std::sync::Once::new();
    SETUP.call_once(|| std::mem::forget(fail::FailScenario::setup()));
    let act = |action: Option<String>| {
        match action.as_deref() {
            Some("kill") => crate::host::raise(libc::SIGKILL),
            Some("stop") => crate::host::raise(libc::SIGSTOP),
            _ => crate::error::bail!(Unavailable, "fail point {name}"),
        }
        Ok(())
    };
    fail::eval(name, act).unwrap_or(Ok(()))
}

#[cfg(not(feature = "failpoints"))]
pub fn point(_name: &str) -> Result<()> {
    Ok(())
}
