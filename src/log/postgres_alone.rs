//! Appending to the log in Postgres while all other appends wait: one round trip takes the lock and reads, and a second
//! inserts and commits.

use super::deciding::{Decide, Decisions, KEY_AGAIN, PRODUCER_AGAIN};
use super::postgres_append::USED;
use crate::data::{Row, Value, row};
use crate::error::Result;
use crate::ids::ConnectionNumber;
use crate::pg::{Failure, Session};
use crate::time::micros;
use lakefront_core::admission::unknown_outcome;
use lakefront_core::ports::Decided;
use std::time::Duration;

/// The timeout frees the lock of a process that freezes between the two round trips.
const LOCK: &str = "
    SELECT set_config('idle_in_transaction_session_timeout', $1, true), pg_advisory_xact_lock({append_lock})";

/// The statement that stores `writes`, and its parameters. It stores nothing if the sequence has fallen behind the log.
fn insert(writes: Vec<Decided>) -> (String, Row) {
    let mut sql = format!(
        "WITH drawn AS MATERIALIZED (
             SELECT CASE WHEN entry IS NOT NULL THEN nextval({{sequence}}) END AS lsn, sent.*
             FROM unnest($1::BIGINT[], $2::BIGINT[], $3::TEXT[], $4::BIGINT[], $5::TEXT[], $6::BIGINT[], $7::BYTEA[])
             WITH ORDINALITY AS sent (row_count, weight, producer, sequence, key, retention, entry, place)
         ), fit AS MATERIALIZED (
             SELECT * FROM drawn WHERE coalesce((SELECT min(lsn) FROM drawn) > (SELECT {USED} FROM {{p}}control), true)
         ), entries AS (INSERT INTO {{p}}wal SELECT lsn, {{now}}, row_count, weight, entry FROM fit WHERE lsn IS NOT NULL)"
    );
    if writes.iter().any(|(write, _)| write.sequence.is_some()) {
        sql +=
            ", producers AS (INSERT INTO {p}producers SELECT DISTINCT ON (producer) producer, sequence, lsn FROM fit";
        sql += &format!(" WHERE producer IS NOT NULL ORDER BY producer, place DESC {PRODUCER_AGAIN})");
    }
    if writes.iter().any(|(_, key)| key.is_some()) {
        sql += ", keys AS (INSERT INTO {p}idempotency SELECT key, lsn, {now} + retention FROM fit";
        sql += &format!(" WHERE key IS NOT NULL {KEY_AGAIN})");
    }
    let each = |value: fn(&Decided) -> Value| Value::List(writes.iter().map(value).collect());
    let mut parameters = row![
        each(|(write, _)| write.row_count.into()),
        each(|(write, _)| write.weight.into()),
        each(|(write, _)| write.sequence.as_ref().map(|sequence| &sequence.producer).into()),
        each(|(write, _)| write.sequence.as_ref().map(|sequence| sequence.last).into()),
        each(|(_, key)| key.as_ref().map(|key| &key.name).into()),
        each(|(_, key)| key.as_ref().map(|key| micros(key.retention)).into()),
    ];
    let entry = |(write, _): Decided| if write.bytes.is_empty() { Value::Null } else { Value::Blob(write.bytes) };
    parameters.0.push(Value::List(writes.into_iter().map(entry).collect()));
    (sql + " SELECT lsn FROM fit ORDER BY place", parameters)
}

pub fn append(
    session: &Session,
    connection: ConnectionNumber,
    expand: impl Fn(&str) -> String,
    patience: Duration,
    reads: &[(&str, Row)],
    decide: Decide,
) -> Result<Decisions> {
    let lock = (LOCK, row![patience.as_millis().min(i32::MAX as u128).to_string()]);
    let reads: Vec<_> =
        [&lock].into_iter().chain(reads).map(|(sql, parameters)| (expand(sql), &parameters.0[..])).collect();
    let mut count = 0;
    let outcome = session.read_then_write(connection, &reads, |mut results| {
        let writes = decide(results.split_off(1))?;
        count = writes.len();
        Ok((count > 0).then(|| insert(writes)).map(|(sql, parameters)| (expand(&sql), parameters.0)))
    });
    match outcome {
        Ok(rows) => {
            rows.filter(|rows| rows.len() == count).map(|rows| rows.iter().map(|row| row.get(0)).collect()).transpose()
        }
        Err(Failure::Refused(cause)) => Err(cause),
        Err(Failure::Unknown(cause)) => Err(unknown_outcome(cause)),
    }
}
