"""Runs the examples of each page of the manual. docs/contributing.md gives the convention."""

import contextlib
import os
import re
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pytest
from terminal import Terminal

from harness import Child, connect, rows
from harness.engine import ROOT, extension_directory, extension_file
from harness.network import LOOPBACK, free_port

FENCE = re.compile(r"^( *)```(sql|python|console|sh|js|yaml)\b(.*)\n((?s:.*?))^\1```", re.MULTILINE)
KINDS = re.compile(r"sql (new|error)?|python (new)?|console |\w+ file=[\w./]+")
ELSEWHERE = re.compile(
    r"\b(?!s3:|file:|duckdb:|postgres(ql)?:///|http://localhost:8470)\w+://|\b(host|hostaddr|port)=|(?i:FROM community)"
    r"|(?i:\bendpoint\b(?!\W*localhost:9000))|\bs3 *=> *\{(?![^}]*localhost:9000)"
)


@dataclass
class Example:
    line: int
    language: str
    mark: str
    code: str


def examples(text):
    found = [
        Example(text.count("\n", 0, fence.start()) + 2, fence[2], fence[3].strip(), textwrap.dedent(fence[4]))
        for fence in FENCE.finditer(text)
    ]
    return [example for example in found if example.mark != "fragment"]


PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if examples(page.read_text())]


def install_in(home):
    """Gives a home folder the stock extensions and lakefront, as `INSTALL` would."""
    [stock] = extension_directory().glob(f"v{duckdb.__version__}/*")
    folder = home / ".duckdb" / "extensions" / stock.relative_to(extension_directory())
    folder.mkdir(parents=True)
    for file in [*stock.glob("*.duckdb_extension"), extension_file()]:
        (folder / file.name).symlink_to(file)


def run_examples(_, name, folder, page, port):
    """In a child process, whose folder and `duckdb.connect` may be changed."""
    os.chdir(folder)
    del sys.modules["pandas"]  # Other children do without.
    offline = {"autoinstall_known_extensions": "false", "custom_extension_repository": str(folder)}
    usual_connect = duckdb.connect
    duckdb.connect = lambda *given, config=(), **named: usual_connect(*given, config=offline | dict(config), **named)
    names = {"__name__": "__main__"}
    with contextlib.closing(Terminal(folder.parent, port)) as terminal:
        for example in page:
            try:
                run_example(example, name, names, terminal)
            except Exception as error:
                error.add_note(f"In the example at {name}:{example.line}")
                raise
    close(names)


def run_example(example, name, names, terminal):
    if example.mark.startswith("file="):
        (file := Path(example.mark.removeprefix("file="))).parent.mkdir(exist_ok=True)
        file.write_text(example.code)
        return
    if example.language == "console":
        terminal.type(example.code)
        return
    if example.mark == "new":
        close(names)
    if "db" not in names:
        names["db"] = duckdb.connect(config={"allow_unsigned_extensions": "true"})
        names["db"].load_extension("lakefront")
    if example.language == "python":
        exec(compile("\n" * (example.line - 1) + example.code, name, "exec"), names)
    else:
        run_sql(names["db"], example)


def run_sql(db, example):
    *earlier, last = (statement.query for statement in db.extract_statements(example.code))
    for statement in earlier:
        rows(db, statement)
    try:
        rows(db, last)
    except duckdb.Error:
        if example.mark != "error":
            raise
    else:
        assert example.mark != "error", "the last statement was to fail"


def close(names):
    if db := names.pop("db", None):
        db.close()


@pytest.fixture
def run_page(tmp_path, request):
    def run(name, text):
        page, home, folder, port = examples(text), tmp_path / "home", tmp_path / "work", free_port()
        for example in page:
            kind = f"{example.language} {example.mark}"
            assert KINDS.fullmatch(kind), f"{name}:{example.line}: unknown mark `{kind}`"
            assert not ELSEWHERE.search(example.code), f"{name}:{example.line}: the example names another server"
            example.code = example.code.replace(":8470", f":{port}")
        install_in(home)
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / "build").mkdir()
        (folder / "build" / "release").symlink_to(extension_file().parents[2])
        environment = {"HOME": str(home), "LAKEFRONT_EXTENSION": str(extension_file())}
        code = "".join(example.code for example in page)
        if re.search("postgres|psycopg", code):
            server = request.getfixturevalue("postgres")
            for database in set(re.findall(r"(?:dbname=|postgres(?:ql)?:///)(\w+)", code)):
                server.create_database(database)
                request.addfinalizer(lambda database=database: server.drop_database(database))
            environment |= {
                "PGHOST": LOOPBACK,
                "PGPORT": str(server.port),
                "PGUSER": server.user,
                "PGPASSWORD": server.password,
            }
        if "s3://" in code:
            environment |= point_at(request.getfixturevalue("s3"), page, home)
        reader = Child(lakefront=False, env=environment)
        request.addfinalizer(reader.kill)
        reader.call(run_examples, name, folder, page, port)

    return run


def point_at(s3, page, home):
    """Sends the page's S3 requests to the test server, and returns the variables that do so too."""
    bucket = s3.bucket()
    for example in page:
        example.code = re.sub(r"s3://([\w.-]+)", rf"{bucket}/\1", example.code)
        for stand_in, real in (("localhost:9000", s3.endpoint), ("MY_KEY_ID", s3.key_id), ("MY_SECRET", s3.secret)):
            example.code = example.code.replace(stand_in, real)
    with connect(lakefront=False, secret_directory=home / ".duckdb" / "stored_secrets") as db:
        rows(db, s3.secret_sql().replace("SECRET test_s3", "PERSISTENT SECRET test_s3"))
    keys = {"AWS_ACCESS_KEY_ID": s3.key_id, "AWS_SECRET_ACCESS_KEY": s3.secret, "AWS_REGION": s3.region}
    return {"AWS_ENDPOINT_URL": f"http://{s3.endpoint}", **keys}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, run_page):
    run_page(str(page.relative_to(ROOT)), page.read_text())


def test_links_lead_somewhere():
    def prose(page):
        return re.sub(r"(?ms)^```.*?^```", "", page.read_text())

    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", prose(page))
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_convention(run_page):
    page = """
        <!--
        ```sql
        INSTALL ducklake; LOAD lakefront; CREATE TABLE t AS SELECT 1 AS i;
        ```
        -->
        ```python
        assert db.sql("FROM t").fetchall() == [(1,)]
        ```
        ```sql fragment
        CALL f(<argument>)
        ```
        ```sql new
        CREATE TABLE t (i INTEGER);
        ATTACH 'postgres:dbname=shop' AS shop;
        COPY t TO 's3://my-bucket/t.parquet';
        ```
        ```sql error
        FROM 's3://my-bucket/t.parquet';
        FROM nowhere;
        ```
    """
    run_page("page.md", page)


@pytest.mark.parametrize(
    ("fence", "complaint"),
    [
        ("sql\nFROM nowhere; SELECT 1", "page.md:2"),
        ("python\n1 / 0", "page.md:2"),
        ("sql error\nSELECT 1", "was to fail"),
        ("console\n$ false", "page.md:2"),
        ("console\n$ echo one\ntwo", "page.md:2"),
        ("sql skip\nSELECT 1", "unknown mark"),
        ("sql\nSELECT 'https://example.com'", "another server"),
        ("sql\nSELECT 'postgres:host=db'", "another server"),
        ("sql\nSELECT 's3 => {key_id: k}'", "another server"),
    ],
)
def test_a_wrong_example_fails(run_page, fence, complaint):
    with pytest.raises(Exception, match=complaint):
        run_page("page.md", f"```{fence}\n```")
