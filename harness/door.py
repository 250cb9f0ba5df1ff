"""A client of lakefront's HTTP server."""

import http.client
import json
import socket
import ssl
import urllib.parse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from harness.child import Child
from harness.engine import Connection, literal
from harness.network import LOOPBACK
from harness.sql import rows
from harness.wait import PATIENCE


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


class Door:
    """Keeps one connection, so each thread needs its own."""

    def __init__(self, url: str, token: str, tls: ssl.SSLContext | None = None) -> None:
        self.url, self.token = url, token
        self.port = int(url.rpartition(":")[2])
        self._connection = (
            http.client.HTTPSConnection(LOOPBACK, self.port, timeout=PATIENCE, context=tls)
            if tls
            else http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE)
        )

    @classmethod
    def open(cls, db: Connection | Child, tls: ssl.SSLContext | None = None, **options: object) -> Self:
        """Has the lake `lake` served on a free port."""
        named = [f"{name} => {literal(value)}" for name, value in ({"listen": f"{LOOPBACK}:0"} | options).items()]
        [(url, token)] = rows(db, f"CALL lakefront_serve('lake', {', '.join(named)})")
        return cls(url, token, tls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def another(self) -> "Door":
        return Door(self.url, self.token)

    def request(
        self, method: str, path: str, body: bytes | Iterable[bytes] | None = None, headers: Mapping[str, str] = {}
    ) -> Reply:
        try:
            self._connection.request(method, path, body, {"Authorization": f"Bearer {self.token}", **headers})
            response = self._connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        except (OSError, http.client.HTTPException):
            self._connection.close()
            raise

    def post(self, route: str, body: object, headers: Mapping[str, str] = {}, **options: object) -> Reply:
        """`route` is like `orders/upsert`, or `write`. A body that is not text or bytes is sent as JSON."""
        path = "/v1/write" if route == "write" else f"/v1/tables/{urllib.parse.quote(route)}"
        sent = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        return self.request("POST", f"{path}?{urllib.parse.urlencode(options)}".removesuffix("?"), sent, headers)

    def write(self, route: str, body: object, headers: Mapping[str, str] = {}, **options: object) -> Any:
        """As `post`, for a write that must succeed. Returns its answer."""
        reply = self.post(route, body, headers, **options)
        assert reply.status == 200, reply.text
        return reply.json

    def health(self) -> int:
        with self.another() as door:
            return door.request("GET", "/healthz", headers={"Authorization": ""}).status

    def socket(self) -> socket.socket:
        return socket.create_connection((LOOPBACK, self.port), timeout=PATIENCE)

    def head(self, route: str, length: int) -> bytes:
        """What a POST sends before its body."""
        lines = [
            f"POST /v1/tables/{route} HTTP/1.1",
            f"Authorization: Bearer {self.token}",
            f"Content-Length: {length}",
        ]
        return "\r\n".join([*lines, "", ""]).encode()
