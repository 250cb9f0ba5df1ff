//! What the source's catalog says of a table, and how one such description follows from an earlier one.
//!
//! Logical replication says nothing of DDL, nor of the rows that DDL changes. Comparing descriptions finds both.

use super::source::{Source, publications};
use super::types::{self, lake_type};
use crate::data::{Table, Type};
use crate::ducklake::OWN_NAMES;
use crate::error::{Error, Result, bail, error};
use crate::sql;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// It is stored, as part of the mirror's state.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub id: u32,
    pub is_partitioned: bool,
    /// Whether the changes of every partition reach the source's log.
    pub is_logged: bool,
    /// Without generated columns, which are not replicated.
    pub columns: Vec<Attribute>,
    /// How many columns it has ever had.
    column_count: usize,
    /// The numbers of the columns by which updates and deletes name a row.
    pub key: Vec<i16>,
    /// Whether its updates and deletes can be published.
    is_identified: bool,
    /// If they cannot, how many the source has counted.
    unpublished_changes: i64,
    /// The file of the table, or of each partition, by its id. A rewrite or a truncate makes a new one.
    pub files: BTreeMap<u32, u32>,
    /// The transaction that attached each partition, by its id. What changes while one is detached is not sent.
    #[serde(default)]
    attachments: BTreeMap<u32, String>,
    /// The id of each row of `pg_publication_rel` that has it, with the publication and the table or partition.
    memberships: Vec<(u32, String, u32)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub number: i16,
    pub name: String,
    /// Below its domains and arrays.
    pub type_id: u32,
    pub modifier: i32,
    pub dimensions: u32,
    /// The transaction that last altered it.
    version: String,
    /// What the rows from before it was added hold in it, as the text of an array of one value.
    missing: Option<String>,
    /// An enum's, each after its id.
    labels: Vec<String>,
    /// The numbers of a composite type's attributes.
    #[serde(default)]
    parts: Vec<i16>,
}

pub enum Change {
    None,
    /// One that leaves the lake's table and the stream as they are.
    Slight,
    /// The lake's table can be altered to match.
    InPlace,
    NeedsCopy,
    Stops(Error),
}

/// Of a table's columns, the number that each name has had since the table was copied.
pub type Names = BTreeMap<String, i16>;

const DESCRIBE: &str = "
    SELECT (
        WITH RECURSIVE tree AS (
            SELECT c.oid UNION ALL
            SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid WHERE c.relkind = 'p'
        ), leaves AS (
            SELECT l.oid, l.relfilenode, l.relreplident, l.relkind = 'r' AND l.relpersistence = 'p' AS is_logged
            FROM tree JOIN pg_class l ON l.oid = tree.oid WHERE l.relkind <> 'p'
        ), generated AS (
            SELECT ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND NOT {is_plain}) AS numbers
        ), identity AS (
            SELECT (indkey::int2[])[0:{key_count} - 1] AS key FROM pg_index, generated
            WHERE indrelid = c.oid AND indisvalid AND indimmediate AND NOT indkey::int2[] && numbers
              AND CASE WHEN c.relkind = 'r' AND c.relreplident = 'i' THEN indisreplident
                       ELSE indisprimary AND NOT EXISTS (SELECT FROM leaves WHERE relreplident NOT IN ('d', 'f')) END
        ), known AS (
            SELECT (EXISTS (SELECT FROM identity) OR c.relkind = 'r' AND c.relreplident = 'f')
                   AND (numbers = '{}' OR {takes_generated} OR NOT EXISTS (SELECT FROM leaves WHERE relreplident = 'f'))
                   AS is_identified
            FROM generated
        )
        SELECT json_build_object(
            'id', c.oid::int8, 'is_partitioned', c.relkind = 'p', 'column_count', c.relnatts,
            'is_logged', NOT EXISTS (SELECT FROM leaves WHERE NOT is_logged),
            'key', coalesce((SELECT key FROM identity), '{}'), 'is_identified', is_identified,
            'unpublished_changes', (
                SELECT coalesce(sum(pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid)), 0)
                FROM leaves WHERE NOT is_identified),
            'files', coalesce((SELECT json_object_agg(oid, relfilenode::int8) FROM leaves), '{}'),
            'attachments', coalesce(
                (SELECT json_object_agg(inhrelid, i.xmin::text) FROM pg_inherits i JOIN tree ON inhrelid = tree.oid
                 WHERE tree.oid <> c.oid), '{}'),
            'memberships', ARRAY(
                SELECT json_build_array(r.oid::int8, pubname, prrelid::int8)
                FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                WHERE pubname IN ({publications}) AND prrelid = ANY(ARRAY(SELECT oid FROM {members})) ORDER BY prrelid),
            'columns', ARRAY(
                SELECT json_build_object(
                    'number', attnum, 'name', attname, 'type_id', base.id::int8, 'modifier', base.modifier,
                    'dimensions', greatest(base.dimensions, attndims), 'version', a.xmin::text, 'missing', {missing},
                    'labels', ARRAY(SELECT e.oid || ' ' || enumlabel FROM pg_enum e WHERE enumtypid = base.id ORDER BY 1),
                    'parts', ARRAY(
                        SELECT p.attnum FROM pg_type t JOIN pg_attribute p ON p.attrelid = typrelid
                        WHERE t.oid = base.id AND p.attnum > 0 AND NOT p.attisdropped ORDER BY 1))
                FROM pg_attribute a, LATERAL (
                    WITH RECURSIVE chain(id, modifier, dimensions, depth) AS (
                        SELECT atttypid, atttypmod, 0, 0 UNION ALL
                        SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                               CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
                               dimensions + (typtype <> 'd')::int, depth + 1
                        FROM chain JOIN pg_type t ON t.oid = id
                        WHERE typtype = 'd' OR typinput = 'array_in'::regproc AND typdelim = ',')
                    SELECT * FROM chain ORDER BY depth DESC LIMIT 1) base
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND {is_plain} ORDER BY attnum))
        FROM known WHERE c.relkind IN ('r', 'p'))
    FROM unnest(ARRAY[{tables}]::text[], ARRAY[{schemas}]::text[]) WITH ORDINALITY AS wanted(name, schema, place)
    LEFT JOIN pg_namespace n ON nspname = schema::name
    LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = wanted.name::name ORDER BY place";

/// A partitioned table has no rows, and so only its partitions know.
const MISSING: &str = "(SELECT max(m.attmissingval::text) FROM leaves JOIN pg_attribute m ON m.attrelid = leaves.oid AND m.attname = a.attname)";

impl Source<'_> {
    /// `tables` are pairs of a schema and a name. One that does not exist has `None`.
    pub fn describe(&mut self, slot: &str, tables: &[&(String, String)]) -> Result<Vec<Option<Description>>> {
        let since = |version, new, old| if self.version >= version { new } else { old };
        let query = DESCRIBE
            .replace("{key_count}", since(11, "indnkeyatts", "indnatts"))
            .replace("{missing}", since(11, MISSING, "NULL::text"))
            .replace("{is_plain}", since(12, "attgenerated = ''", "true"))
            // From then on an update fails if its replica identity has a column that is not published.
            .replace("{takes_generated}", since(18, "false", "true"))
            .replace("{members}", since(13, "(SELECT c.oid) AS root", "leaves"))
            .replace("{publications}", &sql::list(publications(slot).map(|name| sql::literal(&name))));
        // Users' names go in last, and are not searched for more to replace.
        let (before, rest) = query.split_once("{tables}").unwrap_or_default();
        let (between, after) = rest.split_once("{schemas}").unwrap_or_default();
        let (schemas, names): (Vec<_>, Vec<_>) =
            tables.iter().map(|(schema, name)| (sql::literal(schema), sql::literal(name))).unzip();
        let parse = |json: String| {
            serde_json::from_str(&json).map_err(|cause| error!(Internal, "cannot read a table: {cause}"))
        };
        let texts = self.texts(&[before, &sql::list(names), between, &sql::list(schemas), after].concat())?;
        texts.into_iter().map(|json| json.map(parse).transpose()).collect()
    }

    /// The schema and the name of each of these tables, or without any of all. It fails for one that cannot be mirrored.
    pub fn resolve(&mut self, tables: Option<&[String]>) -> Result<Vec<(String, String)>> {
        let about = "
            SELECT json_build_array(nspname, relname, CASE
                WHEN relkind NOT IN ('r', 'p') THEN 'it is not a table'
                WHEN relpersistence <> 'p' THEN format('it is unlogged. In the source, run: ALTER TABLE %s SET LOGGED', c.oid::regclass)
                WHEN relname ~ '{own}' THEN 'its name is that of a table of a lake''s catalog'
                WHEN NOT has_schema_privilege(n.oid, 'USAGE')
                    THEN format('the role may not use its schema. In the source, run: GRANT USAGE ON SCHEMA %I TO %I', nspname, current_user)
                WHEN NOT pg_has_role(relowner, 'USAGE') THEN format(
                    'only its owner may publish it. In the source, run: GRANT %s TO %I', relowner::regrole, current_user)
                WHEN row_security_active(c.oid)
                    THEN format('row security hides rows of it. In the source, run: ALTER ROLE %I BYPASSRLS', current_user) END)
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
            .replace("{own}", OWN_NAMES);
        let all = format!(
            "{about} WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition AND relname !~ '{OWN_NAMES}'
                       AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY nspname, relname"
        );
        let mut found = if tables.is_none() { self.texts(&all)? } else { Vec::new() };
        for table in tables.unwrap_or_default() {
            let (schema, name) = match &sql::split_path(table)?[..] {
                [name] => (sql::literal("public"), sql::literal(name)),
                [schema, name] => (sql::literal(schema), sql::literal(name)),
                _ => bail!(Invalid, "{table} is not a table's name, such as public.orders"),
            };
            let one = self.text(&format!(
                "{about} WHERE lower(nspname) = lower({schema}) AND lower(relname) = lower({name})
                 ORDER BY nspname::text = {schema} DESC, relname::text = {name} DESC LIMIT 1"
            ))?;
            found.push(Some(one.ok_or_else(|| error!(Invalid, "the source has no table {table}"))?));
        }
        let check = |json: String| match serde_json::from_str::<(String, String, Option<String>)>(&json) {
            Ok((schema, name, None)) => Ok((schema, name)),
            Ok((schema, name, Some(obstacle))) => Err(error!(Invalid, "table {schema}.{name}: {obstacle}")),
            Err(cause) => Err(error!(Internal, "cannot read a table: {cause}")),
        };
        found.into_iter().flatten().map(check).collect()
    }

    /// Puts a table into the publication that suits it, and out of the other. Returns whether there was anything to do.
    pub fn publish(&mut self, slot: &str, table: &Description) -> Result<bool> {
        let publication = &publications(slot)[usize::from(!table.is_identified)];
        // Before version 13, only partitions can be published.
        let members = if self.version >= 13 { vec![table.id] } else { table.files.keys().copied().collect() };
        let has = |id: &u32| table.memberships.iter().any(|(_, name, member)| name == publication && member == id);
        let wrong = table.memberships.iter().filter(|(_, name, _)| name != publication);
        let mut changes: Vec<_> = wrong.map(|(_, name, id)| (name, "DROP", *id)).collect();
        changes.extend(members.into_iter().filter(|id| !has(id)).map(|id| (publication, "ADD", id)));
        for (publication, verb, id) in &changes {
            let name = self.text(&format!("SELECT {id}::regclass"))?.unwrap_or_default();
            self.run(&format!("ALTER PUBLICATION {publication} {verb} TABLE ONLY {name}"))?;
        }
        Ok(!changes.is_empty())
    }

    /// Takes every other table out of the publications.
    pub fn publish_only(&mut self, slot: &str, tables: &[&Description]) -> Result<()> {
        let kept = sql::list(tables.iter().flat_map(|table| &table.memberships).map(|(id, ..)| id.to_string()));
        let names = sql::list(publications(slot).map(|name| sql::literal(&name)));
        let statements = self.texts(&format!(
            "SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, prrelid::regclass)
             FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
             WHERE pubname IN ({names}) AND r.oid <> ALL('{{{kept}}}')"
        ))?;
        statements.iter().flatten().try_for_each(|statement| self.run(statement).map(drop))
    }

    pub fn compare(&mut self, old: &Description, new: &Description, names: &Names) -> Result<Change> {
        if old == new {
            return Ok(Change::None);
        }
        if (old.id, &old.key, &old.memberships) != (new.id, &new.key, &new.memberships)
            || (old.is_identified, old.is_logged) != (new.is_identified, new.is_logged)
        {
            return Ok(Change::NeedsCopy);
        }
        if new.unpublished_changes > old.unpublished_changes {
            return Ok(Change::Stops(lacks_key()));
        }
        let is_rewritten = old.files.iter().any(|(id, file)| new.files.get(id) != Some(file));
        let is_altered =
            new.columns.iter().any(|new| old.column(new.number).is_none_or(|old| old.version != new.version));
        // Version 10 does not send a truncate, and a partition may have been unlogged for a while.
        if is_rewritten && (is_altered || self.version == 10 || new.is_partitioned)
            || old.attachments.iter().any(|(id, attached)| new.attachments.get(id) != Some(attached))
            || old.files.keys().any(|id| !new.files.contains_key(id))
            || !keeps_values(old, new, names)
        {
            return Ok(Change::NeedsCopy);
        }
        // A partition that is attached brings its rows along, and those are not sent.
        for id in new.files.keys().filter(|id| !old.files.contains_key(id)) {
            if self.version < 13 || !self.holds(&format!("pg_relation_size({id}) = 0"))? {
                return Ok(Change::NeedsCopy);
            }
        }
        let is_same = old.shape() == new.shape() && old.files.len() == new.files.len();
        Ok(if is_same { Change::Slight } else { Change::InPlace })
    }
}

pub fn lacks_key() -> Error {
    error!(
        Invalid,
        "the source has updated or deleted rows, and has no key to name them by. Give the table a primary key there"
    )
}

/// Whether the stored rows stay right, and each name in the stream can still mean only one column.
fn keeps_values(old: &Description, new: &Description, names: &Names) -> bool {
    let added = new.columns.iter().filter(|column| old.column(column.number).is_none()).count();
    let is_kept = |column: &Attribute| match old.column(column.number) {
        _ if names.get(&column.name).is_some_and(|number| *number != column.number) => false,
        Some(was) => {
            types::spells_alike(&lake_type(was), &lake_type(column))
                && was.parts == column.parts
                && was.labels.iter().all(|label| column.labels.contains(label))
        }
        None => column.missing().is_none_or(|text| types::can_be_default(&text, &lake_type(column))),
    };
    // Otherwise a column has come and gone unseen.
    new.column_count == old.column_count + added && new.columns.iter().all(is_kept)
}

impl Description {
    /// With what `old` knows of the rows from before a column was added. A rewrite makes the source forget that, while such
    /// rows may still be on their way.
    pub fn after(mut self, old: &Self) -> Self {
        for column in self.columns.iter_mut().filter(|_| self.id == old.id) {
            column.missing = column.missing.take().or_else(|| old.column(column.number)?.missing.clone());
        }
        self
    }

    /// Whether no DDL has run between the two.
    pub fn is_still(&self, earlier: &Self) -> bool {
        *earlier == Self { unpublished_changes: earlier.unpublished_changes, ..self.clone() }
    }

    pub fn column(&self, number: i16) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.number == number)
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().filter_map(|number| Some(self.column(*number)?.name.clone())).collect()
    }

    pub fn has_key_of(&self, table: &Table) -> bool {
        self.key_names().iter().map(|name| table.position(name)).eq(table.key.iter().copied().map(Some))
    }

    pub fn names(&self) -> impl Iterator<Item = (String, i16)> {
        self.columns.iter().map(|column| (column.name.clone(), column.number))
    }

    /// The type of a column in the lake. A list cannot be part of a key.
    pub fn lake_type(&self, column: &Attribute) -> Type {
        Some(lake_type(column))
            .filter(|ty| !(ty.is_nested() && self.key.contains(&column.number)))
            .unwrap_or(Type::Varchar)
    }

    fn shape(&self) -> Vec<(i16, &str, Type)> {
        self.columns.iter().map(|column| (column.number, column.name.as_str(), lake_type(column))).collect()
    }
}

impl Attribute {
    pub fn is_enum(&self) -> bool {
        self.dimensions == 0 && !self.labels.is_empty()
    }

    pub fn has_label(&self, text: &[u8]) -> bool {
        self.labels.iter().filter_map(|label| label.split_once(' ')).any(|(_, label)| label.as_bytes() == text)
    }

    pub fn missing(&self) -> Option<String> {
        types::elements(self.missing.as_ref()?)?.pop()?
    }
}
