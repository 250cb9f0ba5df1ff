"""The Python package and its command, from this checkout and with the extension as `make` built it."""

import os
import re
import subprocess
import sys
import uuid
from collections.abc import Mapping
from typing import Any, Self

import lakefront
from harness.door import Door
from harness.engine import ROOT, extension_file
from harness.lake import Lake
from harness.network import LOOPBACK
from harness.wait import PATIENCE, wait_until

os.environ["LAKEFRONT_EXTENSION"] = str(extension_file())

_OFFLINE = {"autoinstall_known_extensions": False}


def open_lake(place: Lake, config: Mapping[str, Any] = {}, **options: Any) -> lakefront.Lake:
    options = {"data_path": place.data_path, **place.options, **options}
    return lakefront.connect(place.catalog, config={**_OFFLINE, **config}, **options)


def command(name: str, *arguments: object) -> list[str]:
    """To be run in `environment()`."""
    offline = [f"--set={setting}={value}" for setting, value in _OFFLINE.items()]
    return [sys.executable, "-m", "lakefront", name, *offline, *map(str, arguments)]


def environment(**variables: str) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": str(ROOT / "python"), **variables}


class Service:
    """`lakefront serve`, which is killed at the end of a `with` block."""

    token = "s3cret-t0ken"

    def __init__(self, place: Lake, *flags: object, port: int = 0, env: Mapping[str, str] = {}) -> None:
        self._log = place.folder / f"service-{uuid.uuid4().hex}.log"
        flags = (place.catalog, "--data-path", place.data_path, "--listen", f"{LOOPBACK}:{port}", *flags)
        with self._log.open("w") as log:
            variables = environment(LAKEFRONT_TOKEN=self.token, **env)
            self.process = subprocess.Popen(command("serve", *flags), env=variables, stderr=log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def door(self) -> Door:
        """Waits until it listens."""

        def url() -> str | None:
            assert self.process.poll() is None, self.log
            found = re.search(r"serving at (\S+)\n", self.log)
            return found[1] if found else None

        return Door(wait_until(url, "the service to listen"), self.token)

    def stop(self) -> int:
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(PATIENCE)
