"""Splits a sqllogictest file into records."""

from dataclasses import dataclass, field

LOOPS = ("loop", "foreach")
WITH_SQL = ("statement", "query")
DIRECTIVES = (*LOOPS, *WITH_SQL, "require", "restart", "sleep")


class Failure(Exception):
    def __init__(self, line, message):
        super().__init__(f"{line}: {message}")


@dataclass
class Record:
    line: int
    directive: str
    arguments: list[str]
    conditions: list[list[str]] = field(default_factory=list)
    sql: str = ""
    expected: list[str] | None = None
    body: list["Record"] = field(default_factory=list)


def parse(text):
    return _block(enumerate(text.splitlines(), 1), loop_line=None)


def _block(lines, loop_line):
    records, conditions = [], []
    for number, line in lines:
        if not line.strip() or line.startswith("#"):
            continue
        directive, *arguments = line.split()
        if directive == "endloop" and loop_line:
            return records
        if directive in ("skipif", "onlyif"):
            conditions.append([directive, *arguments])
            continue
        if directive not in DIRECTIVES:
            raise Failure(number, f"unknown directive `{directive}`")
        record = Record(number, directive, arguments, conditions)
        conditions = []
        if directive in LOOPS:
            record.body = _block(lines, number)
        elif directive in WITH_SQL:
            _read_sql(record, lines)
        records.append(record)
    if loop_line:
        raise Failure(loop_line, "the loop has no `endloop`")
    return records


def _read_sql(record, lines):
    paragraph = []
    for _, line in lines:
        if not line.strip():
            break
        paragraph.append(line)
    if "----" in paragraph:
        divider = paragraph.index("----")
        paragraph, record.expected = paragraph[:divider], paragraph[divider + 1 :]
    if not paragraph:
        raise Failure(record.line, "the record has no SQL")
    record.sql = "\n".join(paragraph)
