"""The package works from a clean venv outside the checkout. LAKEFRONT_PACKAGE names a source other than the wheel."""

import os
import re
import subprocess
import sys

from harness.door import Door
from harness.engine import BUILD
from harness.wait import PATIENCE

PROGRAM = """
import lakefront

def main() -> list[object]:
    with lakefront.connect("sqlite:lake.sqlite", config={"autoinstall_known_extensions": False}) as lake:
        lake.db.execute("CREATE TABLE lake.orders (id BIGINT, status VARCHAR)")
        lake.set_key("orders", ["id"])
        lsn: int | None = lake.upsert("orders", {"id": 1, "status": "placed"}, producer="shop", sequence=1).lsn
        return [lsn, *lake.db.sql("FROM lake_live.orders").fetchall()]

print(main())
"""


def test_an_installed_package(tmp_path):
    def run(*command, **options):
        return subprocess.check_output(command, cwd=tmp_path, text=True, **options)

    source = os.environ.get("LAKEFRONT_PACKAGE") or next((BUILD / "dist").glob("lakefront-*.whl")).as_uri()
    programs, clean = tmp_path / "venv" / "bin", {"HOME": str(tmp_path)}
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", programs / "python", "install", "-q", f"lakefront[offline] @ {source}")
    (tmp_path / "program.py").write_text(PROGRAM)
    assert run(programs / "python", "program.py", env=clean) == "[1, (1, 'placed')]\n"
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", programs / "python", "program.py", env=clean)

    offline = "--set=autoinstall_known_extensions=false"
    serve = [programs / "lakefront", "serve", offline, "--listen", "127.0.0.1:0"]
    service = subprocess.Popen(serve, cwd=tmp_path, env=clean, stderr=subprocess.PIPE, text=True)
    try:
        token, url = (re.search(r"(\S+)$", service.stderr.readline())[1] for _ in range(2))
        Door(url, token).write("orders/update", {"id": 1, "status": "paid"})
    finally:
        service.terminate()
    assert service.wait(PATIENCE) == 0
    assert "paid" in run(programs / "lakefront", "shell", offline, "-c", "FROM lake.orders", env=clean)
    assert "orders" in run(programs / "lakefront", "status", offline, env=clean)
    assert run(programs / "lakefront", "--version", env=clean).startswith("lakefront 0.")
