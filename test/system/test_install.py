"""The release build installs anywhere, loads in later engines, and is refused by older ones."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from harness import literal
from harness.engine import BUILD, ROOT, SHELL, extension_directory, extension_file
from harness.wait import PATIENCE

SHELLS = {"1.5.5": SHELL} | {v: BUILD / "engines/duckdb-cli" / v / "duckdb_cli/duckdb" for v in ("1.5.6", "2.0.1")}
DESCRIPTION = (ROOT / "description.yml").read_text()


@pytest.fixture
def shell(tmp_path):
    """Runs SQL in a new home folder with no other variable, after installing from a copy of the repository."""

    def run(version, sql):
        offline = "SET autoinstall_known_extensions = false; SET custom_extension_repository = 'repository'"
        command = [SHELLS[version], "-unsigned", "-bail", "-list", "-noheader", "-c", f"{offline}; {sql}"]
        env = {"HOME": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=PATIENCE)
        return done.returncode, done.stdout + done.stderr

    def install_and_run(version, sql):
        shutil.copytree(BUILD / "release" / "repository", tmp_path / "repository")
        assert run(version, "INSTALL lakefront FROM './repository'") == (0, "")
        shutil.rmtree(tmp_path / "repository")
        return run(version, f"LOAD lakefront; {sql}")

    return install_and_run


@pytest.mark.parametrize("version", SHELLS)
def test_the_one_binary_loads(shell, version):
    crate = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    sql = """SELECT version(), extension_version, (SELECT count(*) FROM lakefront_status())
             FROM duckdb_extensions() WHERE extension_name = 'lakefront' AND loaded"""
    assert shell(version, sql) == (0, f"v{version}|v{crate}|0\n")
    assert f"  version: {crate}\n" in DESCRIPTION


@pytest.mark.parametrize("version", SHELLS)
def test_without_ducklake_open_says_how_to_get_it(shell, version):
    code, output = shell(version, "CALL lakefront_open('lake', catalog => 'demo.ducklake')")
    assert code == 1
    assert "INSTALL ducklake" in output


def test_the_example_of_the_description_runs_as_installed(shell):
    [ducklake] = extension_directory().glob("v1.5.5/*/ducklake.duckdb_extension")
    example = re.search(r"hello_world: \|\n((?:    .*\n)+)", DESCRIPTION)[1]
    code, output = shell("1.5.5", f"INSTALL {literal(ducklake)}; {example}")
    assert code == 0, output
    assert "1|placed" in output


def test_an_older_engine_refuses_it_and_goes_on():
    script = """if True:
        import duckdb, sys
        db = duckdb.connect(config={"allow_unsigned_extensions": "true"})
        try:
            db.load_extension(sys.argv[1])
        except duckdb.Error as error:
            print(error)
        print(db.sql("SELECT 'still running'").fetchall())
    """
    command = [sys.executable, "-c", script, extension_file()]
    env = {"PYTHONPATH": str(BUILD / "engines/duckdb/1.4.4")}
    output = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout
    assert "needs DuckDB 1.5.5 or later, and this is v1.4.4" in output
    assert "still running" in output
