"""A DuckDB database in another process, which can be killed, frozen or made to hit fail points."""

import gc
import inspect
import multiprocessing
import multiprocessing.connection
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from harness.engine import connect
from harness.wait import PATIENCE, wait_until

T = TypeVar("T")


class ChildDied(Exception):
    """The process ended before it answered."""


class Child:
    """Runs `function(db, *arguments)` on its one connection, for any function at the top level of a module.

    What the function raises is raised here. If it is a generator, each item appears in `yielded` at once, so that the
    list tells how far a child got before it was killed.
    """

    def __init__(
        self, *, failpoints: str | None = None, env: Mapping[str, str] | None = None, **connect_options: Any
    ) -> None:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(env or {})}
        if failpoints is not None:
            environment["FAILPOINTS"] = failpoints
            connect_options["build"] = "debug"
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-c", f"import harness.child; harness.child.serve({theirs.fileno()})"]
            self.process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()])
        self.yielded: list[Any] = []
        self._answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._pipe.send(connect_options)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        self.start(function, *arguments)
        result: T = self.result()
        return result

    def start(self, function: Callable[..., object], *arguments: object) -> None:
        """Begins a call. `result` or `stop` ends it."""
        self.yielded = []
        self._send((function, arguments))

    def result(self, timeout: float = 3 * PATIENCE) -> Any:
        try:
            outcome, payload = self._answers.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError(f"process {self.process.pid} gave no answer in {timeout:g} s") from None
        if outcome == "died":
            self._answers.put((outcome, payload))
            raise ChildDied(f"process {self.process.pid} ended with status {self.wait()}")
        if outcome == "raised":
            raise payload
        return payload

    def stop(self) -> list[Any]:
        """Ends a running generator at its next item, and returns all that it yielded."""
        self._send("stop")
        self.result()
        return self.yielded

    def exit(self) -> int:
        """Lets the interpreter end normally, with the database still open. Returns the exit status."""
        self._send("exit")
        return self.wait()

    def kill(self) -> None:
        """kill -9."""
        self.process.kill()
        self.wait()

    def wait(self) -> int:
        """Waits for the process to end, and for `yielded` to be complete. Returns the exit status."""
        code = self.process.wait(PATIENCE)
        self._listener.join(PATIENCE)
        return code

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        self.wait_frozen()

    def wait_frozen(self) -> None:
        """Waits for a SIGSTOP to take hold, such as the one of a fail point's `return(stop)`."""
        wait_until(lambda: os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG), "the child to stop")

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def _send(self, message: object) -> None:
        try:
            self._pipe.send(message)
        except ConnectionError:
            self.wait()

    def _listen(self) -> None:
        try:
            while True:
                outcome, payload = self._pipe.recv()
                if outcome == "yielded":
                    self.yielded.append(payload)
                else:
                    self._answers.put((outcome, payload))
        except (EOFError, OSError):
            self._answers.put(("died", None))


def serve(descriptor: int) -> None:
    """The child's side."""
    if "PYTEST_CURRENT_TEST" in os.environ:
        # DuckDB imports pandas at the first parameter, if it can. That takes longer than most of these processes work.
        sys.modules["pandas"] = None  # type: ignore[assignment]
        gc.set_threshold(50_000)
    pipe = multiprocessing.connection.Connection(descriptor)
    db = connect(**pipe.recv())
    while (request := pipe.recv()) != "exit":
        if request == "stop":
            continue
        function, arguments = request
        try:
            result = function(db, *arguments)
            if inspect.isgenerator(result):
                for item in result:
                    pipe.send(("yielded", item))
                    if pipe.poll():
                        break
                result.close()
                result = None
            pipe.send(("returned", result))
        except Exception as error:
            error.add_note(f"In process {os.getpid()}:\n{''.join(traceback.format_tb(error.__traceback__))}")
            pipe.send(("raised", error))
    sys.exit()
