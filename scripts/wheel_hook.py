"""Builds the extension when pip builds the Python package, and puts it inside."""

import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILT = "build/release/extension/lakefront/lakefront.duckdb_extension"


class WithExtension(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run(["make", "release", f"PYTHON={sys.executable}"], cwd=self.root, check=True)
        build_data["force_include"][BUILT] = "lakefront/lakefront.duckdb_extension"
        # The extension is bound to a platform, but to no version of Python.
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
        build_data["pure_python"] = False
