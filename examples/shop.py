"""A web shop that never oversells, however many copies of it run on one lake. Any POST is safe to send again.

    python examples/shop.py sqlite:shop.sqlite --create --port 8000
    python examples/shop.py sqlite:shop.sqlite --port 8001

    curl localhost:8000/deliveries/1 -d '{"kettle": 20, "teapot": 5}'
    curl localhost:8001/orders/1 -d '{"kettle": 2, "teapot": 1}'
    curl localhost:8000/orders/1
    curl localhost:8000/stock/kettle

The client picks the id of each order and delivery, and after a 503 or no answer repeats its request, to any copy.
"""

import argparse
import contextlib
import json
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import lakefront

TABLES = """CREATE TABLE IF NOT EXISTS lake.stock (sku VARCHAR, qty INTEGER);
            CREATE TABLE IF NOT EXISTS lake.orders (id VARCHAR, items JSON)"""
MAX_BODY_BYTES = 1 << 16

Items = dict[str, int]
"""How many of each article."""
Answer = tuple[HTTPStatus, object]

NOT_FOUND: Answer = HTTPStatus.NOT_FOUND, {"error": "not found"}


def create_tables(lake: lakefront.Lake) -> None:
    lake.db.execute(TABLES)
    lake.set_key("stock", ["sku"])
    lake.set_key("orders", ["id"])


def deliver(lake: lakefront.Lake, id: str, items: Items) -> Answer:
    """A delivery leaves no row of its own, so an idempotency key tells a repeat."""
    amounts = [{"sku": sku, "qty": qty} for sku, qty in items.items()]
    written = lake.add("stock", amounts, idempotency_key=f"delivery {id}")
    return HTTPStatus.OK if written.duplicate else HTTPStatus.CREATED, {"id": id}


def place_order(lake: lakefront.Lake, id: str, items: Items) -> Answer:
    """The order and all of its items are one write. The order's row tells a repeat, however late it comes."""
    order = {"id": id, "items": items}
    steps = {
        "orders": {"expect_absent": {"id": id}, "upsert": order},
        "stock": {"add": [{"sku": sku, "qty": -qty} for sku, qty in items.items()]},
    }
    try:
        lake.write(steps, at_least=0)
    except lakefront.ConditionFailed:
        stored = lake.get("orders", {"id": id})
        if stored == [order]:
            return HTTPStatus.OK, order
        return HTTPStatus.CONFLICT, {"error": "another order has this id" if stored else "out of stock"}
    return HTTPStatus.CREATED, order


def look_up(lake: lakefront.Lake, table: str, key: dict[str, str]) -> Answer:
    found = lake.get(table, key)
    return (HTTPStatus.OK, found[0]) if found else NOT_FOUND


class Server(ThreadingHTTPServer):
    """Its threads share the lake, and so their commits."""

    request_queue_size = 128
    lake: lakefront.Lake


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        match self.path.split("/"):
            case ["", "orders", id]:
                self.answer(lambda: look_up(self.server.lake, "orders", {"id": id}))
            case ["", "stock", sku]:
                self.answer(lambda: look_up(self.server.lake, "stock", {"sku": sku}))
            case _:
                self.answer(lambda: NOT_FOUND)

    def do_POST(self) -> None:
        match self.path.split("/"):
            case ["", "orders", id] if id:
                self.answer(lambda: place_order(self.server.lake, id, self.items()))
            case ["", "deliveries", id] if id:
                self.answer(lambda: deliver(self.server.lake, id, self.items()))
            case _:
                self.answer(lambda: NOT_FOUND)

    def items(self) -> Items:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 < length <= MAX_BODY_BYTES:
            raise ValueError(f"the body must have 1 to {MAX_BODY_BYTES} bytes")
        items = json.loads(self.rfile.read(length))
        if not (isinstance(items, dict) and items and all(type(qty) is int and qty > 0 for qty in items.values())):
            raise ValueError('expected quantities above 0, such as {"kettle": 2}')
        return items

    def answer(self, work: Callable[[], Answer]) -> None:
        try:
            status, content = work()
        except (ValueError, lakefront.Invalid) as error:
            status, content = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except (lakefront.Unavailable, lakefront.Conflict, lakefront.UnknownOutcome):
            status, content = HTTPStatus.SERVICE_UNAVAILABLE, {"error": "send it again"}
        body = f"{json.dumps(content)}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description="A web shop that never oversells.")
    parser.add_argument("catalog", help="sqlite:shop.sqlite, or postgres:dbname=shop")
    parser.add_argument("--data-path", help="needed for a new lake on Postgres")
    parser.add_argument("--create", action="store_true", help="make the tables first")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    arguments = parser.parse_args()
    with (
        lakefront.connect(arguments.catalog, data_path=arguments.data_path) as lake,
        Server(("127.0.0.1", arguments.port), Handler) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        if arguments.create:
            create_tables(lake)
        server.lake = lake
        print(f"serving at http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
