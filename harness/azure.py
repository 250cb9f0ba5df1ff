"""A stand-in for Azure's Data Lake on loopback, for `abfss://`. Azurite, the official emulator, lacks that protocol.

It has what DuckDB's extension asks for, and real folders: listing one that is missing is an error.
"""

import email.utils
import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from harness.engine import extension_directory
from harness.network import LOOPBACK


class DataLake(ThreadingHTTPServer):
    """Runs inside a `with` block. It has one container, and checks no key."""

    url = "abfss://container"
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        extension_directory(("azure",))
        self.files: dict[str, bytes] = {}
        self.folders = {""}
        self.written_at: dict[str, float] = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def secret_sql(self) -> str:
        address = f"http://{LOOPBACK}:{self.server_address[1]}"
        login = "DefaultEndpointsProtocol=http;AccountName=account;AccountKey=a2V5;"
        login += f"BlobEndpoint={address}/account;DfsEndpoint={address}/account"
        # As its proxy too, so that no request can leave the machine.
        return f"LOAD azure; CREATE PERSISTENT SECRET (TYPE azure, CONNECTION_STRING '{login}', HTTP_PROXY '{address}')"


class _Handler(BaseHTTPRequestHandler):
    server: DataLake
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        url, lake = urlsplit(self.path), self.server
        path, query = unquote(url.path).removeprefix("/account/container").strip("/"), dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if query.get("resource") == "filesystem":
            self._list(query.get("directory", "").strip("/"), recursive=query["recursive"] == "true")
        elif self.command == "PUT":
            parts, is_file = path.split("/"), query["resource"] == "file"
            lake.folders |= {"/".join(parts[:end]) for end in range(len(parts) + (not is_file))}
            if is_file:
                lake.written_at[path], lake.files[path] = time.time(), b""
            self._answer(201, path)
        elif path not in lake.files and path not in lake.folders:
            self._missing()
        elif self.command == "PATCH":
            lake.files[path] += body
            self._answer(202 if query["action"] == "append" else 200, path)
        elif self.command == "DELETE":
            del lake.files[path]
            self._answer(200, path)
        elif span := self.headers.get("x-ms-range"):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            part = lake.files[path][first : last + 1]
            whole = f"bytes {first}-{first + len(part) - 1}/{len(lake.files[path])}"
            self._answer(206, path, part, {"Content-Range": whole})
        else:
            kind = {"x-ms-meta-hdi_isfolder": "true"} if path in lake.folders else {}
            self._answer(200, path, lake.files.get(path, b""), kind)

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = _serve

    def _list(self, folder: str, *, recursive: bool) -> None:
        lake, prefix = self.server, f"{folder}/".lstrip("/")
        if folder not in lake.folders:
            return self._missing()
        names = [name for name in sorted({*lake.files, *lake.folders}) if name and name.startswith(prefix)]
        paths = [
            {"name": name, "contentLength": str(len(lake.files.get(name, b""))), "lastModified": self._date(name)}
            | {
                "isDirectory": str(name in lake.folders).lower(),
                "etag": "0",
                "owner": "",
                "group": "",
                "permissions": "",
            }
            for name in names
            if recursive or "/" not in name.removeprefix(prefix)
        ]
        return self._answer(200, folder, json.dumps({"paths": paths}).encode())

    def _missing(self) -> None:
        if self.command == "HEAD":
            return self._answer(404, "", headers={"x-ms-error-code": "BlobNotFound"})
        error = json.dumps({"error": {"code": "PathNotFound", "message": "The specified path does not exist."}})
        return self._answer(404, "", error.encode(), {"Content-Type": "application/json"})

    def _date(self, path: str) -> str:
        return email.utils.formatdate(self.server.written_at.get(path, 0), usegmt=True)

    def _answer(self, status: int, path: str, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        usual = {"Content-Length": str(len(body)), "ETag": f'"{self.server.written_at.get(path)}"'}
        usual |= {"Last-Modified": self._date(path), "x-ms-creation-time": self._date(path)}
        usual |= {"x-ms-blob-type": "BlockBlob", "x-ms-request-id": str(uuid.uuid4())}
        usual |= {"x-ms-server-encrypted": "false", "x-ms-request-server-encrypted": "false"}
        for name, text in (usual | (headers or {})).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, format: str, *args: object) -> None:
        pass
