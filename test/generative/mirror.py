"""Random transactions and DDL in a source, against a mirror that is sometimes running and sometimes behind."""

import contextlib
import random

import psycopg

from harness import rows

LARGE = "(SELECT string_agg(md5(i || '{}'), '') FROM generate_series(1, 300) i)"
VALUES = {
    "int": ["1", "-7", "2147483647"],
    "text": ["'a'", "''", "E'it''s\\t\\\\N'", LARGE.format("a"), LARGE.format("b")],
    "numeric(6, 2)": ["1.5", "-0.01"],
    "date": ["'2026-01-02'", "'1969-12-31'"],
    "boolean": ["true", "false"],
    "int[]": ["'{1,NULL}'", "'{}'"],
}
TABLES = {
    "plain": "(id int PRIMARY KEY, a text)",
    "composite": "(id int, part int DEFAULT 0, a text, PRIMARY KEY (part, id))",
    "keyless": "(id int, a text)",
    "parted": """(id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
        CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (10);
        CREATE TABLE parted_2 PARTITION OF parted FOR VALUES FROM (10) TO (MAXVALUE)""",
}
COLUMNS = """SELECT attname, replace(replace(format_type(atttypid, atttypmod), 'integer', 'int'), ',', ', ')
    FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attname NOT IN ('id', 'part')"""


def statement(dice, table, columns):
    """It may well be one that Postgres refuses."""
    column, ty = dice.choice(columns or [("a", "text")])
    cell, some = dice.choice([*VALUES.get(ty, ["'3'"]), "NULL"]), f"id % {dice.randint(1, 4)} = 0"
    name, new = dice.choice("abcdefgh"), dice.choice(list(VALUES))
    retyped = dice.choice(["bigint", "text" if table == "keyless" else "int"])
    moved = f"id = {dice.randrange(20)} OR id % 7 = 0"
    weights = {
        f"INSERT INTO {table} (id, {column}) VALUES ({dice.randrange(20)}, {cell})": 40,
        f"TRUNCATE {dice.choice([table, table, 'parted_1'])}": 2,
        f"ALTER TABLE {table} ADD {name} {new} DEFAULT {dice.choice([*VALUES[new][:2], 'NULL'])}": 4,
        f"ALTER TABLE {table} DROP {column}": 1,
        f"ALTER TABLE {table} RENAME {column} TO {name}": 2,
        f"ALTER TABLE {table} ALTER {dice.choice([column, 'id'])} TYPE {retyped}": 1,
        f"CLUSTER {table} USING {table}_pkey": 1,
    }
    if table != "keyless":
        weights |= {
            f"UPDATE {table} SET {column} = {cell} WHERE {some}": 15,
            f"UPDATE {table} SET id = (id + {dice.randint(1, 19)}) % 20 WHERE {moved}": 12,
            f"DELETE FROM {table} WHERE id % 10 = {dice.randrange(10)}": 6,
            f"ALTER TABLE {table} REPLICA IDENTITY {dice.choice(['FULL', 'DEFAULT'])}": 1,
        }
    return dice.choices(list(weights), list(weights.values()))[0]


def play(source, lake, seed, rounds):
    """Fails with the statements so far if the lake differs from the source after a round."""
    dice, script = random.Random(seed), []
    with source.server.connect(source.name) as connection:
        tables = [table for table in TABLES if table != "parted" or connection.info.server_version >= 110000]
        connection.execute("; ".join(f"CREATE TABLE {table} {TABLES[table]}" for table in tables))
        db = lake.open(write_path=dice.choice(["wal", "wal", "lake"]), flush_interval="300 milliseconds")
        try:
            for _ in range(rounds):
                script.append(call := source.mirror_sql(follow=dice.random() < 0.6))
                rows(db, call)
                source.check_same(db, *tables)
                for _ in range(dice.randint(1, 6)):
                    with connection.transaction(force_rollback=(is_undone := dice.random() < 0.1)):
                        for table in dice.choices(tables, k=dice.randint(1, 8)):
                            sql = statement(dice, table, connection.execute(COLUMNS, [table]).fetchall())
                            with contextlib.suppress(psycopg.DatabaseError), connection.transaction():
                                connection.execute(sql)
                                script.append(sql)
                    script.append("ROLLBACK" if is_undone else "COMMIT")
            rows(db, f"{source.mirror_sql(follow=False)}; CALL lakefront_flush('lake')")
            source.check_same(db, *tables, database="lake")
            assert rows(db, "FROM lakefront_verify('lake')") == rows(db, "FROM lakefront_dead_letters('lake')") == []
        except Exception as error:
            error.add_note(f"Seed {seed}, after:\n" + ";\n".join(script))
            raise
        finally:
            rows(db, "CALL lakefront_close('lake')")
