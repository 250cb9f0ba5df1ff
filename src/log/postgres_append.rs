//! Appending to the log in Postgres, in one round trip: by a plain `INSERT` where that will do, and else by a function.

use crate::data::{Row, Value};
use crate::error::Result;
use crate::ids::{ConnectionNumber, Lsn};
use crate::pg::{Failure, Session};
use lakefront_core::admission::{Answer, Append, unknown_outcome};

/// `Append::refusal` of the core, and the insert. Within one format, every release calls it alike. So
/// the entries' weights have no parameter of their own: they follow the counts in `row_counts`, if the caller gives them.
///
/// The lock is taken before `nextval`, so whoever gets it exclusively has seen the end of every LSN handed out.
/// A restore or a migration can leave the sequence behind the log. An entry with such an LSN would never be flushed.
pub const APPEND: &str = "
    DECLARE
        epoch_now BIGINT;
        version_now BIGINT;
        used BIGINT;
        stored RECORD;
    BEGIN
        PERFORM pg_advisory_xact_lock_shared({append_lock});
        SELECT epoch, (SELECT schema_version {newest}), greatest(flushed, trimmed, (SELECT max(lsn) FROM {p}wal))
        INTO STRICT epoch_now, version_now, used FROM {p}control;
        FOR i IN 1..cardinality(entries) LOOP
            outcome := 0;
            IF epochs[i] <> epoch_now OR versions[i] <> version_now THEN
                outcome := 3;
            ELSIF names[i] IS NOT NULL THEN
                PERFORM pg_advisory_xact_lock(hashtextextended(names[i], {append_lock}));
                SELECT sequence, lsn INTO stored FROM {p}producers WHERE name = names[i];
                IF lasts[i] <= stored.sequence THEN
                    outcome := 1;
                    answer := stored.lsn;
                ELSIF firsts[i] <= stored.sequence THEN
                    outcome := 2;
                    answer := stored.sequence;
                END IF;
            END IF;
            IF outcome = 0 THEN
                answer := nextval({sequence});
                outcome := CASE WHEN answer <= used THEN 4 ELSE 0 END;
            END IF;
            IF outcome = 0 THEN
                INSERT INTO {p}wal VALUES (
                    answer, {now}, row_counts[i], coalesce(row_counts[cardinality(entries) + i], length(entries[i])), entries[i]
                );
                IF names[i] IS NOT NULL THEN
                    INSERT INTO {p}producers VALUES (names[i], lasts[i], answer)
                    ON CONFLICT (name) DO UPDATE SET sequence = excluded.sequence, lsn = excluded.lsn;
                END IF;
            END IF;
            RETURN NEXT;
        END LOOP;
    END";

pub const CREATE_APPEND: &str = "
    CREATE OR REPLACE FUNCTION {append}(
        versions BIGINT[], epochs BIGINT[], row_counts BIGINT[], names TEXT[], firsts BIGINT[], lasts BIGINT[],
        entries BYTEA[]
    ) RETURNS TABLE (outcome INTEGER, answer BIGINT) LANGUAGE plpgsql AS ";

/// What the function answers when the sequence is behind.
const BEHIND: i64 = 4;

/// The two inserts run after this statement, in its transaction. Within one statement they would read the control row as
/// it was before the lock was granted, and could slip past a barrier.
const LOCK: &str = "SELECT pg_advisory_xact_lock_shared({append_lock})";

/// They do what the function does for writes without a producer, at half its cost or less. If anything is amiss they
/// insert nothing, and the function then finds out what.
const INSERT_ONE: &str = "
    INSERT INTO {p}wal SELECT lsn, {now}, $3, $4, $5
    FROM (SELECT nextval({sequence}) AS lsn, {used} AS used FROM {p}control WHERE {holds}) AS drawn
    WHERE lsn > used RETURNING lsn";
const INSERT_MANY: &str = "
    WITH drawn AS MATERIALIZED (
        SELECT nextval({sequence}) AS lsn, unnest($3::BIGINT[]) AS row_count, unnest($4::BIGINT[]) AS weight,
               unnest($5::BYTEA[]) AS entry
        FROM {p}control WHERE {holds}
    )
    INSERT INTO {p}wal SELECT lsn, {now}, row_count, weight, entry FROM drawn
    WHERE (SELECT min(lsn) FROM drawn) > (SELECT {used} FROM {p}control) RETURNING lsn";
const HOLDS: &str = "(SELECT schema_version {newest}) = $1::BIGINT AND epoch = $2 AND format <= {format}";
pub(super) const USED: &str = "greatest(flushed, trimmed, (SELECT lsn FROM {p}wal ORDER BY lsn DESC LIMIT 1))";

/// The statements, for one namespace.
pub struct Appender {
    lock: String,
    insert_one: String,
    insert_many: String,
    call_function: String,
}

impl Appender {
    pub fn new(expand: impl Fn(&str) -> String) -> Self {
        let insert = |sql: &str| expand(&sql.replace("{holds}", HOLDS).replace("{used}", USED));
        Self {
            lock: expand(LOCK),
            insert_one: insert(INSERT_ONE),
            insert_many: insert(INSERT_MANY),
            call_function: expand("SELECT outcome, answer FROM {append}($1, $2, $3, $4, $5, $6, $7)"),
        }
    }

    /// `mend` moves a sequence on that has fallen behind the log.
    pub fn append(
        &self,
        session: &Session,
        connection: ConnectionNumber,
        mut writes: Vec<Append>,
        mend: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<Answer>> {
        let send = |first: Option<&str>, sql: &str, parameters: &[Value]| {
            session.query_once_in(connection, first, sql, parameters).map_err(|failure| match failure {
                Failure::Refused(cause) => cause,
                Failure::Unknown(cause) => unknown_outcome(cause),
            })
        };
        let mut entries: Vec<_> =
            writes.iter_mut().map(|write| Value::Blob(std::mem::take(&mut write.bytes))).collect();
        let each = |value: fn(&Append) -> Value| Value::List(writes.iter().map(value).collect());
        let [row_count, weight]: [fn(&Append) -> Value; 2] =
            [|write| write.row_count.into(), |write| write.weight.into()];
        let stale = || vec![Answer::Stale; writes.len()];

        let is_plain =
            |first: &&Append| writes.iter().all(|write| write.fence == first.fence && write.sequence.is_none());
        if let Some(first) = writes.first().filter(is_plain) {
            let (sql, row_counts, weights, sent) = match writes.len() {
                1 => (&self.insert_one, row_count(first), weight(first), entries.remove(0)),
                _ => (&self.insert_many, each(row_count), each(weight), Value::List(entries)),
            };
            let parameters = [first.fence.schema_version.into(), first.fence.epoch.into(), row_counts, weights, sent];
            let Some(rows) = send(Some(&self.lock), sql, &parameters)? else { return Ok(stale()) };
            if !rows.is_empty() {
                return rows.iter().map(|row| Ok(Answer::Written(row.get::<Lsn>(0)?))).collect();
            }
            entries = match parameters {
                [.., Value::List(entries)] => entries,
                [.., entry] => vec![entry],
            };
        }

        let parameters = [
            each(|write| write.fence.schema_version.into()),
            each(|write| write.fence.epoch.into()),
            Value::List(writes.iter().map(row_count).chain(writes.iter().map(weight)).collect()),
            each(|write| write.sequence.as_ref().map(|sequence| &sequence.producer).into()),
            each(|write| write.sequence.as_ref().map(|sequence| sequence.first).into()),
            each(|write| write.sequence.as_ref().map(|sequence| sequence.last).into()),
            Value::List(entries),
        ];
        let Some(rows) = send(None, &self.call_function, &parameters)? else { return Ok(stale()) };
        let is_behind = |row: &Row| row.0.first() == Some(&Value::Int(BEHIND));
        if rows.iter().any(is_behind) {
            // Those that were written stand. The others are sent again, and then report this error.
            mend().or_else(|cause| if rows.iter().all(is_behind) { Err(cause) } else { Ok(()) })?;
        }
        rows.iter().map(answer).collect()
    }
}

/// From a row of the function.
fn answer(row: &Row) -> Result<Answer> {
    Ok(match row.get::<i64>(0)? {
        0 => Answer::Written(row.get(1)?),
        1 => Answer::Duplicate(row.get(1)?),
        2 => Answer::Straddles(row.get(1)?),
        _ => Answer::Stale,
    })
}
