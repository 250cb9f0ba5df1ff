"""Executes the records of one sqllogictest file."""

import contextlib
import re
import time
from decimal import Decimal, InvalidOperation

import duckdb

from harness import connect, literal, rows
from harness.engine import extension_file
from sqllogic.parser import Failure

SORT_MODES = ("nosort", "rowsort", "sort", "valuesort")
SECONDS = {"second": 1, "millisecond": 0.001}
COUNTING = {duckdb.StatementType.INSERT, duckdb.StatementType.UPDATE, duckdb.StatementType.DELETE}


class Runner(contextlib.AbstractContextManager):
    def __init__(self, variables, s3, settings):
        self.variables, self.settings = variables, settings
        if s3:
            variables.update(S3=literal(s3.option()), S3_BUCKET=s3.bucket(), S3_SECRET=s3.secret_sql())
        self.required = []
        self.checked = 0
        self.connections = {"": connect(lakefront=False, **self.settings)}

    def __exit__(self, *_):
        # Closing a cursor rolls its transaction back. The lakes are closed before their files and databases go.
        db = self.connections.pop("")
        for cursor in self.connections.values():
            cursor.close()
        with db, contextlib.suppress(duckdb.Error):
            for (name,) in rows(db, "SELECT name FROM lakefront_status()"):
                rows(db, "CALL lakefront_close(?)", name)

    def run(self, records):
        for record in records:
            try:
                if all(self.holds(*condition) for condition in record.conditions):
                    getattr(self, record.directive)(record, *record.arguments)
            except (AssertionError, LookupError, TypeError, ValueError, duckdb.Error) as error:
                raise Failure(record.line, f"{record.directive} failed\n{record.sql}\n----\n{error}") from error

    def holds(self, directive, condition):
        """`onlyif postgres`, or `skipif name=value` for a loop's variable."""
        name, _, wanted = condition.rpartition("=")
        assert name or wanted in ("duckdb", "sqlite", "postgres"), f"unknown condition `{condition}`"
        return (self.variables[name or "CATALOG_TYPE"] == wanted) == (directive == "onlyif")

    def fill(self, text):
        return re.sub(r"\$\{(\w+)\}", lambda name: self.variables[name[1]], text.replace("__TEST_DIR__", "${TEST_DIR}"))

    def connection(self, name):
        if name not in self.connections:
            self.connections[name] = self.connections[""].cursor()
        return self.connections[name]

    # One method for each directive.

    def require(self, _, name):
        self.required.append(str(extension_file()) if name == "lakefront" else name)
        self.connection("").load_extension(self.required[-1])

    def restart(self, _):
        self.__exit__()
        self.connections = {"": connect(lakefront=False, **self.settings)}
        for extension in self.required:
            self.connection("").load_extension(extension)

    def sleep(self, _, amount, unit):
        time.sleep(float(amount) * SECONDS[unit.removesuffix("s")])

    def loop(self, record, name, start, end):
        self.foreach(record, name, *map(str, range(int(start), int(end))))

    def foreach(self, record, name, *items):
        for item in items:
            self.variables[name] = item
            self.run(record.body)

    def statement(self, record, outcome, connection=""):
        assert outcome in ("ok", "error", "maybe"), f"unknown outcome `{outcome}`"
        assert (outcome == "ok") == (not record.expected), "an error, and only an error, has its text after `----`"
        self.checked += 1
        try:
            rows(self.connection(connection), self.fill(record.sql))
        except duckdb.Error as error:
            if outcome == "ok":
                raise
            expected = self.fill("\n".join(record.expected))
            # DuckDB quotes the statement below its message, where it would match any name that is expected.
            message = str(error).partition("\n\nLINE ")[0]
            assert matches_pattern(expected, message) or expected in message, f"expected: {expected}\ngot: {error}"
        else:
            assert outcome != "error", "expected an error, and got none"

    def query(self, record, types, *options):
        assert re.fullmatch("[ITR]+", types), f"unknown column types `{types}`"
        assert record.expected is not None, "a query has its result after `----`"
        [connection] = [option for option in options if option not in SORT_MODES] or [""]
        self.checked += 1
        width, result = rows_as_text(self.connection(connection), self.fill(record.sql))
        assert width == len(types), f"expected {len(types)} columns, and got {width}"
        if "rowsort" in options or "sort" in options:
            result.sort()
        actual = [cell for row in result for cell in row]
        if "valuesort" in options:
            actual.sort()
        expected = [cell for line in record.expected for cell in self.fill(line).split("\t")]
        same = len(expected) == len(actual) and all(map(matches_cell, expected, actual))
        assert same, "\n".join(["expected:", *record.expected, "got:", *map("\t".join, result)])


def rows_as_text(db, sql):
    """The number of columns, and the rows as DuckDB casts them to text."""
    statement = db.extract_statements(sql)[-1]
    if statement.type in COUNTING:
        result = rows(db, sql)
        width = len(db.description)
    else:
        relation = db.sql(sql)
        assert relation is not None, "the statement has no result"
        width = len(relation.columns)
        result = relation.project(", ".join(f"#{index + 1}::VARCHAR" for index in range(width))).fetchall()
    return width, [["NULL" if cell is None else str(cell) or "(empty)" for cell in row] for row in result]


def matches_pattern(expected, actual):
    marker, _, pattern = expected.partition(":")
    return marker in ("<REGEX>", "<!REGEX>") and bool(re.fullmatch(pattern, actual, re.DOTALL)) == (marker == "<REGEX>")


def matches_cell(expected, actual):
    if expected == actual or matches_pattern(expected, actual) or (expected, actual) in (("1", "true"), ("0", "false")):
        return True
    try:
        return Decimal(expected) == Decimal(actual)
    except InvalidOperation:
        return False
