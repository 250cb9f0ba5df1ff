"""Fixtures for every test, and the collector of sqllogictest files. docs/contributing.md describes both."""

import collections
import gc
import os
import zlib

import pytest
import sqllogic

from harness import CATALOGS, Lake
from harness.engine import extension_directory, spare_busy_cores
from harness.postgres import Postgres
from harness.repo import Repo
from harness.s3 import S3
from harness.source import Source


def pytest_addoption(parser):
    parser.addoption(
        "--catalogs",
        choices=["all", "one", "others"],
        default="all",
        help="for a test of several kinds of catalog: run it on all, on one that its name picks, or on the others",
    )


def pytest_collection_modifyitems(config, items):
    wanted, cases = config.getoption("catalogs"), collections.defaultdict(list)
    if wanted == "all":
        return
    for item in items:
        kind = item.callspec.params.get("catalog_type", "") if hasattr(item, "callspec") else ""
        cases[item.nodeid.replace(f"[{kind}", "[")].append(item)
    picked = {kinds[zlib.crc32(name.encode()) % len(kinds)] for name, kinds in cases.items()}
    config.hook.pytest_deselected(items=[item for item in items if (item in picked) != (wanted == "one")])
    items[:] = [item for item in items if (item in picked) == (wanted == "one")]


def pytest_configure():
    # The developer's own servers and keys must not reach a test.
    for name in [name for name in os.environ if name.startswith(("PG", "AWS_"))]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # Each child would start numpy's threads, which spin, and compile the tests anew.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    gc.set_threshold(50_000)
    spare_busy_cores()
    # Before the workers start, which would race to install them.
    extension_directory()


def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".test":
        return sqllogic.File.from_parent(parent, path=file_path)
    return None


def catalogs_of(test):
    marker = test.get_closest_marker("catalogs")
    return marker.args if marker else CATALOGS


def pytest_generate_tests(metafunc):
    if "catalog_type" in metafunc.fixturenames:
        metafunc.parametrize("catalog_type", catalogs_of(metafunc.definition))


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync=False, wal_level="logical") as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def s3(s3_server):
    """The S3 server, running, even if an earlier test stopped it."""
    s3_server.start()
    return s3_server


@pytest.fixture
def lake(catalog_type, tmp_path, request):
    """A place for a new lake, on each kind of catalog or on those of the `catalogs` mark."""
    server = request.getfixturevalue("postgres") if catalog_type == "postgres" else None
    with Lake(catalog_type, tmp_path / "lake", server) as place:
        # DuckDB's threads cost a third more. A test has them on one catalog: SQLite, whose scans are most at risk.
        kinds = catalogs_of(request.node)
        if request.node.get_closest_marker("one_thread") or catalog_type != (
            "sqlite" if "sqlite" in kinds else kinds[-1]
        ):
            place.settings["threads"] = 1
        yield place


@pytest.fixture
def source(postgres):
    """A database to mirror. A test names it before `lake`, so that the lake is closed first."""
    database = Source(postgres)
    yield database
    postgres.drop_database(database.name)


@pytest.fixture
def medium():
    """Where `repo` is, unless a test has a parameter of this name."""
    return "folder"


@pytest.fixture
def repo(medium, tmp_path, request):
    """A place for a new repository of versions."""
    server = None if medium in ("folder", "http") else request.getfixturevalue("s3")
    with Repo(medium, tmp_path, server) as place:
        if request.node.get_closest_marker("one_thread"):
            place.settings["threads"] = 1
        yield place
