"""A loopback relay that puts distance between a client and a server, and counts their round trips."""

import contextlib
import select
import socket
import socketserver
import threading
import time

from harness.network import LOOPBACK


class Relay(socketserver.ThreadingTCPServer):
    """Runs inside a `with` block. A round trip begins when a client speaks after the server, and is held `delay` s."""

    daemon_threads = True

    def __init__(self, server_port: int, delay: float) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.round_trips = 0
        self._server_port, self._delay = server_port, delay
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with socket.create_connection((LOOPBACK, self._server_port)) as server, contextlib.suppress(ConnectionError):
            for end in (request, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            speaker = server
            while True:
                previous, speaker = speaker, select.select([request, server], [], [])[0][0]
                if not (data := speaker.recv(1 << 20)):
                    return
                if (previous, speaker) == (server, request):
                    self.round_trips += 1
                    time.sleep(self._delay)
                (server if speaker is request else request).sendall(data)
