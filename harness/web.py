"""Throwaway web servers on loopback, for repositories over HTTP."""

import email.utils
import functools
import hashlib
import http.server
import ssl
import subprocess
import threading
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from harness.network import LOOPBACK


class StaticHandler(http.server.SimpleHTTPRequestHandler):
    """Python's own file server: GET and HEAD, without ranges or ETags."""

    def log_message(self, format: str, *args: Any) -> None:
        pass


class StaticServer:
    """Serves `folder` at `url`, inside a `with` block."""

    handler: type[StaticHandler] = StaticHandler

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._server = _Server((LOOPBACK, 0), functools.partial(self.handler, directory=str(folder)))
        self._server.owner = self
        self.url = f"http://{LOOPBACK}:{self._server.server_port}"

    def use_tls(self, folder: Path) -> Path:
        """Before the `with` block, makes `url` an https one. Returns the certificate that a client has to trust."""
        key, certificate = folder / "server.key", folder / "server.crt"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        extensions = f"-addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=CA:FALSE"
        command = [*request.split(), *extensions.split(), "-keyout", str(key), "-out", str(certificate)]
        subprocess.run(command, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")
        return certificate

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    owner: Any


class _DavHandler(StaticHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def serve(self) -> None:
        owner: DavServer = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = Path(self.translate_path(self.path))
        with owner.lock:
            owner.requests.append((self.command, self.path, self.headers.get("Authorization")))
            if owner.token and self.headers.get("Authorization") != f"Bearer {owner.token}":
                status, headers, content = 401, {}, b""
            elif owner.redirect and self.command in ("GET", "HEAD"):
                status, headers, content = 307, {"Location": owner.redirect + self.path}, b""
            else:
                status, headers, content = self.act(owner, path, body)
            status = owner.answer(self.command, self.path, status)
        self.send_response(status)
        for name, setting in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, setting)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_MKCOL = do_DELETE = do_PROPFIND = serve

    def act(self, owner: "DavServer", path: Path, body: bytes) -> tuple[int, dict[str, str], bytes]:
        content = path.read_bytes() if path.is_file() else None
        tag = None if content is None else f'"{hashlib.sha256(content).hexdigest()}"'
        if self.command == "PUT":
            holds = {"If-Match": self.headers.get("If-Match") == tag, "If-None-Match": tag is None}
            if any(name in self.headers and not holds[name] for name in owner.conditions):
                return 412, {}, b""
        if self.command in ("PUT", "MKCOL") and not path.parent.is_dir():
            return 409, {}, b""
        if self.command == "MKCOL":
            if path.exists():
                return 405, {}, b""
            path.mkdir()
            return 201, {}, b""
        if self.command == "PUT":
            path.write_bytes(body)
            return 201, {}, b""
        if self.command == "PROPFIND" and path.is_dir():
            files = "".join(self.describe(file) for file in path.rglob("*") if file.is_file())
            return 207, {}, f'<multistatus xmlns="DAV:">{files}</multistatus>'.encode()
        if content is None or tag is None:
            return 404, {}, b""
        if self.command == "DELETE":
            path.unlink()
            return 204, {}, b""
        headers = {"ETag": tag, "Last-Modified": email.utils.formatdate(path.stat().st_mtime, usegmt=True)}
        if wanted := self.headers.get("Range"):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            part = content[first : last + 1]
            return 206, {**headers, "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}, part
        return 200, headers, content

    def describe(self, file: Path) -> str:
        return (
            f"<response><href>/{urllib.parse.quote(str(file.relative_to(self.directory)))}</href><propstat><prop>"
            f"<getlastmodified>{email.utils.formatdate(file.stat().st_mtime, usegmt=True)}</getlastmodified>"
            f"<getcontentlength>{file.stat().st_size}</getcontentlength><resourcetype/>"
            "</prop><status>HTTP/1.1 200 OK</status></propstat></response>"
        )


class DavServer(StaticServer):
    """The part of WebDAV that a repository needs. Its attributes make it ask for a token, or misbehave."""

    handler = _DavHandler

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.lock = threading.Lock()
        self.requests: list[tuple[str, str, str | None]] = []
        """The method, path and `Authorization` of each."""
        self.token: str | None = None
        self.conditions = ["If-Match", "If-None-Match"]
        """Those that a PUT honours."""
        self.redirect: str | None = None
        """Another server, to which reads are sent."""
        self.answer: Callable[[str, str, int], int] = lambda method, path, status: status
        """Chooses the status that the client sees, after the request has taken effect."""
