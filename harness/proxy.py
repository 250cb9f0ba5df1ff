"""A loopback proxy in front of a test server, which cuts connections and loses chosen messages."""

import contextlib
import dataclasses
import re
import select
import socket
import socketserver
import threading

from harness.network import LOOPBACK


@dataclasses.dataclass
class Trap:
    """Cuts the first connection that sends a match of the pattern `message`, having sent `after`."""

    message: bytes
    after: bytes
    delivers: bool
    """Whether the server gets the message, so that only its reply is lost."""
    sprung: threading.Event = dataclasses.field(default_factory=threading.Event)


class Proxy(socketserver.ThreadingTCPServer):
    """Runs inside a `with` block. It reads the bytes, so connect without TLS."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server_port: int) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self._server_port = server_port
        self._clients: set[socket.socket] = set()
        self._trap: Trap | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        self.cut()
        super().server_close()

    def cut(self) -> None:
        """Ends every open connection. New ones work."""
        for client in self._clients.copy():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def lose_commit(self, *, after: bytes = b"ducklake_snapshot VALUES", delivers: bool = True) -> Trap:
        """Of the next DuckLake snapshot on Postgres, or of the next with the commit message `after`."""
        self._trap = Trap(b"COMMIT\0", after, delivers)
        return self._trap

    def lose_append(self, *, delivers: bool = True) -> Trap:
        """Of the next entry that goes to the WAL."""
        self._trap = Trap(b"LF\x02", b"", delivers)
        return self._trap

    def lose_inlined_read(self) -> Trap:
        """Of the next rows that DuckLake reads from its catalog."""
        self._trap = Trap(rb"(?s)COPY \(SELECT .*ducklake_inlined_data_\d", b"", delivers=False)
        return self._trap

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        self._clients.add(request)
        with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, self._server_port)) as server:
            self._relay(request, server)
        self._clients.discard(request)

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        primed = None
        while True:
            speaker = select.select([client, server], [], [])[0][0]
            if not (data := speaker.recv(1 << 20)):
                return
            if speaker is client and (trap := self._trap):
                primed = trap if trap.after in data else primed
                if primed is trap and re.search(trap.message, data) and self._take(trap):
                    try:
                        if trap.delivers:
                            server.sendall(data)
                            server.recv(1)
                    finally:
                        trap.sprung.set()
                    return
            (server if speaker is client else client).sendall(data)

    def _take(self, trap: Trap) -> bool:
        with self._lock:
            is_set = self._trap is trap
            self._trap = None if is_set else self._trap
        return is_set
