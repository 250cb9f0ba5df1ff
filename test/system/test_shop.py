"""examples/shop.py and the migration of docs/records.md, with several processes on one lake."""

import collections
import contextlib
import itertools
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from test_manual import examples, install_in, run_sql

import lakefront
from harness import rows, value, wait_until
from harness.door import Door
from harness.engine import ROOT
from harness.package import environment, open_lake

pytestmark = pytest.mark.catalogs("sqlite", "postgres")


@contextlib.contextmanager
def shop(lake, *flags):
    """Ends with kill -9."""
    script = [sys.executable, ROOT / "examples/shop.py", lake.catalog, "--data-path", lake.data_path, "--port=0"]
    variables = environment(HOME=str(lake.folder / "home"))
    with subprocess.Popen([*script, *flags], env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def ask(url, path, body=None):
    with Door(url, token="") as door:
        reply = door.request("POST" if body else "GET", path, body and body.encode())
    return reply.status, reply.json


def test_two_shops_sell_the_stock_once(lake):
    install_in(lake.folder / "home")
    order = '{"teapot": 1, "kettle": 1}'
    with shop(lake, "--create") as one, shop(lake) as two, ThreadPoolExecutor(16) as pool:

        def send_to_both(paths, body):
            """Each request races its own repeat. Returns the two statuses of each."""
            sent = {path: [pool.submit(ask, url, path, body) for url in (one, two)] for path in paths}
            return {path: tuple(sorted(reply.result()[0] for reply in replies)) for path, replies in sent.items()}

        assert send_to_both(["/deliveries/1"], '{"kettle": 8, "teapot": 50}') == {"/deliveries/1": (200, 201)}
        answers = send_to_both([f"/orders/{id}" for id in range(24)], order)
        assert collections.Counter(answers.values()) == {(200, 201): 8, (409, 409): 16}
        placed = sorted(path for path, statuses in answers.items() if 201 in statuses)

        assert ask(one, placed[0], order)[0] == 200
        assert ask(two, placed[0])[1]["items"] == {"teapot": 1, "kettle": 1}
        assert ask(two, placed[0], '{"teapot": 2}') == (409, {"error": "another order has this id"})
        assert ask(one, "/orders/new", '{"spoon": 1}') == (409, {"error": "out of stock"})
        for body in ('{"kettle": -1}', '{"teapot": 0.5}', "[]", "{"):
            assert ask(one, "/orders/new", body)[0] == 400
        assert ask(two, "/orders/new")[0] == 404
        assert ask(two, "/stock/kettle") == (200, {"sku": "kettle", "qty": 0})
    db = lake.open()
    assert rows(db, "FROM lake_live.stock ORDER BY sku") == [("kettle", 0), ("teapot", 42)]
    assert value(db, "SELECT list('/orders/' || id ORDER BY id) FROM lake_live.orders") == placed


def write_payments(db, columns, seed):
    """Yields each write that was taken: an id, and its total or None for a delete."""
    dice = random.Random(seed)
    for total in itertools.count():
        id, is_delete = dice.randrange(400), dice.random() < 0.3
        row = {name: cell for name, cell in {"id": id, "total": total, "cents": total * 100}.items() if name in columns}
        try:
            rows(db, f"CALL lakefront_{'delete' if is_delete else 'upsert'}('lake', 'payments', {row})")
        except duckdb.Error as error:
            if "there is no table" not in str(error):
                raise
            yield None
        else:
            yield id, None if is_delete else total
        time.sleep(0.03)


@pytest.mark.one_thread
def test_the_migration_loses_no_write(lake):
    page = (ROOT / "docs/records.md").read_text().partition("## Migrating")[2]
    add_column, *others, drop = examples(re.sub(r"(?s)<!--.*?-->", "", page))
    with open_lake(lake, lake.settings) as opened:
        db, totals = opened.db, {id: id for id in range(300)}
        rows(db, "CREATE TABLE lake.payments AS SELECT range AS id, range::DOUBLE AS total FROM range(300)")
        opened.set_key("payments", ["id"])
        writer = lake.spawn()
        for columns, steps in ((["id", "total"], [add_column]), (["id", "total", "cents"], others)):
            writer.start(write_payments, columns, len(columns))
            for step in steps:
                wait_for_writes(writer)
                if step.language == "sql":
                    run_sql(db, step)
                else:
                    exec(step.code, {"lake": opened, "lakefront": lakefront})
            wait_for_writes(writer)
            totals.update(filter(None, writer.stop()))
        run_sql(db, drop)
        wanted = [(id, total * 100) for id, total in sorted(totals.items()) if total is not None]
        assert rows(db, "FROM lake_live.payments ORDER BY id") == wanted
        assert rows(db, "FROM lakefront_dead_letters('lake')") == []


def wait_for_writes(writer):
    before = len(writer.yielded)
    wait_until(lambda: len(writer.yielded) > before + 3, "more writes")
