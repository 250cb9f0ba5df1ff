"""Later DuckLake formats. The installed ducklake cannot write one, so its catalogs are altered by hand."""

import duckdb
import pytest

from harness import rows, value

pytestmark = pytest.mark.one_thread

AT_ONCE = "retention => '0 seconds', wal_retention => '0 seconds', grace => '0 seconds'"


def catalog(lake, table):
    return f"__ducklake_metadata_lake.{lake.namespace if lake.kind == 'postgres' else 'main'}.ducklake_{table}"


def set_format(lake, db, version):
    rows(db, f"UPDATE {catalog(lake, 'metadata')} SET value = ? WHERE key = 'version'", version)


def add_store(lake, db, own_columns):
    """Inlined rows of a table t(id, end_snapshot), of which only the fifth is deleted. They are of no table
    that ducklake knows, as it could not read them."""
    store = catalog(lake, "inlined_data_999_1")
    columns = ", ".join(f"{name} BIGINT" for name in [*own_columns, "id", "end_snapshot"])
    rows(db, f"CREATE TABLE {store} ({columns})")
    rows(
        db,
        f"""INSERT INTO {store} VALUES (1, 0, NULL, 1, 0), (2, 0, NULL, 2, NULL), (3, 0, NULL, 3, 1000000),
                (4, 0, NULL, 4, -5), (5, 0, 1, 5, NULL);
            INSERT INTO {catalog(lake, "inlined_data_tables")} VALUES (999, 'ducklake_inlined_data_999_1', 1)""",
    )
    return lambda: value(db, f"SELECT list(id ORDER BY id) FROM {store}")


def test_a_new_lake_has_format_1_0(lake):
    assert value(lake.open(), f"SELECT value FROM {catalog(lake, 'metadata')} WHERE key = 'version'") == "1.0"


def test_the_purge_goes_by_ducklakes_own_columns_in_format_1_1(lake):
    db = lake.open(flusher=False)
    ids = add_store(lake, db, ["_ducklake_row_id", "_ducklake_begin_snapshot", "_ducklake_end_snapshot"])
    set_format(lake, db, "1.1-dev1")
    notes = rows(db, f"SELECT note FROM lakefront_maintain('lake', {AT_ONCE}) WHERE note NOTNULL")
    assert (notes, ids()) == ([], [1, 2, 3, 4])


def test_a_table_of_an_unknown_layout_is_left_alone(lake):
    db = lake.open(flusher=False)
    ids = add_store(lake, db, ["first", "second", "third"])
    note = value(db, f"SELECT note FROM lakefront_maintain('lake', {AT_ONCE}) WHERE step = 'purge_inlined'")
    assert "not one that lakefront knows" in note
    assert ids() == [1, 2, 3, 4, 5]


@pytest.mark.catalogs("duckdb")
def test_a_schema_inside_another_is_not_taken_for_one_at_the_top(lake):
    db = lake.open(flusher=False)
    schemas = catalog(lake, "schema")
    rows(db, "CREATE SCHEMA lake.s; CREATE TABLE lake.s.t (id INT)")
    rows(db, f"ALTER TABLE {schemas} ADD parent_schema_id BIGINT")
    rows(db, f"UPDATE {schemas} SET parent_schema_id = 0 WHERE schema_name = 's'")
    with pytest.raises(duckdb.Error, match=r"there is no table s\.t"):
        rows(db, "CALL lakefront_insert('lake', 's.t', {id: 1})")


def test_a_later_format_is_refused(lake):
    db = lake.connect()
    rows(db, f"{lake.attach_sql()}; CREATE TABLE lake.t AS SELECT 1 AS id")
    set_format(lake, db, "1.2")
    for call in [
        "lakefront_open('lake')",
        "lakefront_flush_inlined_data('lake')",
        "lakefront_expire_snapshots('lake', older_than => now())",
        "lakefront_list_files('lake', 't')",
        "lakefront_table_changes('lake', 't', 1, 1)",
    ]:
        with pytest.raises(duckdb.Error, match=r"DuckLake format 1\.2.*upgrade lakefront"):
            rows(db, f"CALL {call}")
    rows(db, "DETACH lake")
    with pytest.raises(duckdb.Error, match=r"DuckLake format 1\.2.*upgrade lakefront"):
        rows(db, lake.open_sql())


@pytest.mark.catalogs("sqlite")
def test_a_lake_that_is_migrated_while_open_is_no_longer_maintained(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t AS SELECT 1 AS id")
    set_format(lake, db, "2.0")
    snapshots = rows(db, "FROM lake.snapshots()")
    for call in [f"lakefront_maintain('lake', {AT_ONCE})", "lakefront_expire_snapshots('lake', older_than => now())"]:
        with pytest.raises(duckdb.Error, match=r"DuckLake format 2\.0"):
            rows(db, f"CALL {call}")
    assert rows(db, "FROM lake.snapshots()") == snapshots
    set_format(lake, db, "1.1")
    rows(db, "CALL lakefront_close('lake')")
    with pytest.raises(duckdb.Error, match=r"format 1\.1, which this DuckDB cannot read"):
        rows(db, lake.open_sql())
