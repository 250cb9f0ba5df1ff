"""Bad rows: the refusal that names them, and `on_error => 'dead_letter'`."""

import json
import textwrap

import duckdb
import pytest

from harness import rows, value
from harness.door import Door
from harness.package import open_lake

pytestmark = pytest.mark.one_thread

TABLE = """CREATE TABLE lake.t (id BIGINT, delay INTEGER, note VARCHAR NOT NULL DEFAULT '', place STRUCT(x INTEGER));
           CALL lakefront_set_key('lake', 't', ['id'])"""
BAD = {
    '{"id": 10,   "delay": "NA"}': "delay.*NA",
    '{"id": 11, "gate": "B4"}': "no column gate",
    '{"delay": 1}': "part of the key",
    '{"id": 12, "note": null}': "NOT NULL",
    '{"id": 13, "place": {"x": [1]}}': "place",
    '{"id": 14, "id": 15}': "twice",
    '{"id": 16, "note": "cut sh': "not JSON",
    "plain words, it's said": "not JSON",
    "17": "expected an object",
}
LINES = "\n".join(line for number, bad in enumerate(BAD) for line in (bad, f'{{"id": {number}}}'))
SEND = "lakefront_upsert('lake', 't', ?, on_error => 'dead_letter'{})"


def letters(db):
    return rows(db, "SELECT lsn, table_name, op, rows, error FROM lakefront_dead_letters('lake')")


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_good_rows_are_stored_and_bad_ones_kept_once(lake, write_path):
    db = lake.open(write_path=write_path, flusher=False)
    rows(db, TABLE)
    for identity in (", producer => 'p', sequence => 1", ", idempotency_key => 'k'"):
        [(lsn, *result)] = rows(db, f"CALL {SEND.format(identity)}", LINES)
        assert result == [len(BAD), False, len(BAD)]
        for _ in ("pending", "flushed"):
            assert value(db, f"SELECT duplicate FROM {SEND.format(identity)}", LINES)
            assert value(db, "SELECT list(id ORDER BY id) FROM lake_live.t") == list(range(len(BAD)))
            assert value(db, "SELECT dead_letters FROM lakefront_status()") == len(BAD)
            for letter, (text, cause) in zip(letters(db), BAD.items(), strict=True):
                assert letter[:4] == (lsn, "t", "upsert", f"[{json.dumps(text) if cause == 'not JSON' else text}]")
                assert value(db, "SELECT regexp_matches(?, ?)", letter[4], cause), letter
            rows(db, "CALL lakefront_flush('lake')")
        mended = letters(db)[0][3].replace('"NA"', "5")
        rows(db, "CALL lakefront_upsert('lake', 't', ?)", mended)
        assert value(db, "SELECT delay FROM lake_live.t WHERE id = 10") == 5
        rows(db, "CALL lakefront_delete('lake', 't', {id: 10})")
        assert value(db, "CALL lakefront_purge_dead_letters('lake')") == len(BAD)
    assert letters(db) == rows(db, "FROM lakefront_verify('lake')") == []


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("margin", ["", "    "])
@pytest.mark.parametrize(
    "broken",
    [
        '{"id": 9, "items": [\n  {"id": 7}\n ], "delay": NaN\n}',
        '[ {\n "items": [\n\n  {"id": 7}\n ],\n "delay": NaN\n} ]',
        '{"id": 9, "delay":',
    ],
)
def test_what_is_nested_in_a_broken_document_is_no_row(lake, broken, margin):
    db, text = lake.open(flusher=False), f'{broken}\n{{"id": 1}}\n{broken}\n{{\n "id": 2\n}}'
    rows(db, TABLE)
    assert rows(db, f"CALL {SEND.format('')}", textwrap.indent(text, margin)) == [(1, 2, False, 2)]
    assert rows(db, "SELECT id FROM lake_live.t ORDER BY id") == [(1,), (2,)]


@pytest.mark.catalogs("sqlite", "postgres")
def test_letters_outlive_their_writer_and_their_table_and_stay_out_of_feeds(lake):
    writer, db = lake.spawn(flusher=False), lake.open(flusher=False)
    rows(writer, TABLE)
    rows(db, "CALL lakefront_replicate('lake', 'copy', follow => false)")
    only_bad = rows(writer, f"CALL {SEND.format(', producer => $$p$$, sequence => 1')}", "junk {AUTHOR} \0")
    assert only_bad == [(1, 0, False, 1)]
    rows(writer, f"CALL {SEND.format('')}", '{"id": 1}\n{"id": "x"}')
    writer.kill()
    assert rows(db, "SELECT lsn, table_name FROM lakefront_wal('lake', NULL)") == [(2, "t")]
    rows(db, "CALL lakefront_sync('copy')")
    assert rows(db, "SELECT id FROM copy.t") == [(1,)]
    rows(db, "DROP TABLE lake.t")
    for _ in ("pending", "flushed"):
        kept = [(lsn, json.loads(text)[0]) for lsn, _, _, text, _ in letters(db)]
        whole = {"id": 1, "delay": None, "note": "", "place": None}
        assert kept == [(1, "junk {AUTHOR} \0"), (2, {"id": "x"}), (2, whole)]
        rows(db, "CALL lakefront_flush('lake')")


@pytest.mark.catalogs("sqlite")
def test_a_refusal_names_all_unknown_fields_and_the_first_bad_rows(lake):
    db = lake.open(flusher=False)
    rows(db, TABLE)
    body = [{"id": 1, "gate": 1}, {"id": 2, "tail": 1, "crew": 1}, *({"id": 3, "delay": "NA"} for _ in range(50))]
    with pytest.raises(duckdb.Error, match=r"(?s)no column gate, nor tail, nor crew.*row 3.*row 7") as refusal:
        rows(db, "CALL lakefront_upsert('lake', 't', ?)", json.dumps(body))
    assert "row 8" not in str(refusal.value)

    rows(db, "CREATE TABLE lake.u (n INTEGER)")
    for stranger in ('{"other": 1}', {"other": 1}):
        with pytest.raises(duckdb.Error, match="none of its fields is a column"):
            rows(db, "CALL lakefront_insert('lake', 'u', ?, ignore_unknown => true)", stranger)
    both = "ignore_unknown => true, on_error => 'dead_letter'"
    assert rows(db, f"CALL lakefront_insert('lake', 'u', ?, {both})", '{"x": 1} {"n": 1, "x": 1}') == [(1, 1, False, 1)]
    with pytest.raises(duckdb.Error, match="on_error is 'refuse' or 'dead_letter'"):
        rows(db, "CALL lakefront_insert('lake', 'u', {n: 1}, on_error => 'skip')")


@pytest.mark.catalogs("sqlite")
def test_a_bad_condition_is_never_passed_over(lake):
    db = lake.open(flusher=False)
    rows(db, TABLE)
    for condition, message in [({"id": "x"}, "column id"), ({"id": 1}, "condition failed")]:
        steps = json.dumps({"t": {"expect": condition, "upsert": [{"id": 2}, {"id": "y"}]}})
        with pytest.raises(duckdb.Error, match=message):
            rows(db, "CALL lakefront_write('lake', ?, on_error => 'dead_letter')", steps)
    assert letters(db) == rows(db, "FROM lake_live.t") == []


def test_through_http_and_python(lake):
    with open_lake(lake, lake.settings) as opened, Door.open(opened.db) as door:
        rows(opened.db, TABLE)
        answer = door.write("t/upsert", b'{"id": 1}\n{"id": 2, "note": "\xff"}\n{"id": 3}', on_error="dead_letter")
        assert answer == {"lsn": 1, "row_count": 2, "duplicate": False, "rejected": 1}
        assert "rejected" not in door.write("t/upsert", {"id": 4})
        sums = opened.add("t", [{"id": 1, "delay": "NA"}, {"id": 3, "delay": 2}], on_error="dead_letter")
        frame = opened.db.sql("FROM (VALUES ('5', 'a'), ('x', 'b')) t(id, note)")
        typed = opened.upsert("t", frame, on_error="dead_letter")
        drifted = opened.upsert(
            "t", [{"id": 6, "new": 1}, {"id": 7, "delay": "NA"}], on_error="dead_letter", evolve=True
        )
        assert [(one.row_count, one.rejected) for one in (sums, typed, drifted)] == [(1, 1)] * 3
        stored = rows(opened.db, "SELECT id, delay, new FROM lake_live.t ORDER BY id")
        assert stored == [(1, None, None), (3, 2, None), (4, None, None), (5, None, None), (6, None, 1)]
        assert json.loads(letters(opened.db)[2][3]) == [{"id": "x", "note": "b"}]
        metric = "SELECT value FROM lakefront_metrics() WHERE name = 'lakefront_rejected_rows_total'"
        assert value(opened.db, metric) == 4
        door.write("t/truncate", b"")
        assert door.post("t/truncate", {"id": 1}).status == 400
        assert opened.get("t", {"id": 1}) == []
