"""Late rows are passed over on both sides of a truncate in their call."""

import json

import pytest

from harness import rows


@pytest.mark.catalogs("duckdb", "postgres")
def test_a_late_row_before_a_truncate_stays_out_of_the_feed(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (id INTEGER, seen INTEGER); INSERT INTO lake.t VALUES (1, 5)")
    rows(db, "CALL lakefront_set_key('lake', 't', ['id'], order_by => 'seen')")
    rows(db, "CALL lakefront_subscribe('lake', 'one', 't', source => 'wal')")
    sent = [4, 6, None, 2, 1, None, None, 1, 0]
    events = [{"op": "truncate"} if seen is None else {"op": "c", "id": 1, "seen": seen} for seen in sent]
    rows(db, f"CALL lakefront_apply('lake', 't', '{json.dumps(events)}')")
    assert [row[-1] for row in rows(db, "FROM lakefront_poll('lake', 'one')")] == [6, None, 2, None, None, 1]
    assert rows(db, "FROM lake_live.t") == [(1, 1)]
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t") == [(1, 1)]
