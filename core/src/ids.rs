//! Numbers that must not be mixed up. Each is shown and stored as the plain number.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::{Add, Sub};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $number);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

/// For ids that count up: a step forward or back, and the distance between two. None of these overflows.
macro_rules! counts {
    ($name:ident($number:ty)) => {
        impl Add<$number> for $name {
            type Output = Self;

            fn add(self, steps: $number) -> Self {
                Self(self.0.saturating_add(steps))
            }
        }

        impl Sub<$number> for $name {
            type Output = Self;

            fn sub(self, steps: $number) -> Self {
                Self(self.0.saturating_sub(steps))
            }
        }

        impl $name {
            pub fn steps_from(self, earlier: Self) -> $number {
                self.0.saturating_sub(earlier.0)
            }
        }
    };
}

id! {
    /// The number of an entry in the log. The first is 1, so the default comes before them all.
    Lsn(u64)
}
id! {
    /// The number of a commit to the lake.
    SnapshotId(i64)
}
id! {
    /// The lake's own id of a table, which a rename keeps.
    TableId(i64)
}
id! {
    /// The id of a column within its table, which a rename and a change of type keep.
    ColumnId(i64)
}
id! {
    /// Counts a process's connections to the log's store. Each may lead to another server.
    ConnectionNumber(u64)
}

counts!(Lsn(u64));
counts!(SnapshotId(i64));

/// A span of time in which the log and the lake cannot have moved backwards. A later one compares higher.
///
/// After a failover to a lagging standby, or a restore, both are in an earlier state and use numbers again. So all that
/// a process knows of them holds only within one history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct History {
    pub(crate) connection: ConnectionNumber,
    /// How often the log or the lake was seen to shrink on one connection.
    pub(crate) rewinds: u64,
}
