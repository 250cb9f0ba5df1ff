"""The runner of sqllogictest files passes what is right, and nothing else."""

import pytest
import sqllogic

pytestmark = pytest.mark.catalogs("duckdb")

DIALECT = """
require ducklake

statement ok
${ATTACH}

statement ok
CREATE TABLE lake.t (i INTEGER, s VARCHAR)

statement ok reader
BEGIN; FROM lake.t

loop i 0 2

foreach s a b

skipif s=b
query I
INSERT INTO lake.t VALUES (${i}, '${s}')
----
1

endloop

endloop

query I reader
SELECT count(*) FROM lake.t
----
0

restart

statement ok
${ATTACH}

query ITTTT rowsort
SELECT i, s, '', NULL, [{b: i = 0}] FROM lake.t ORDER BY i DESC
----
0\ta\t(empty)\tNULL\t[{'b': true}]
1\t<REGEX>:[a-z]\t(empty)\tNULL\t[{'b': false}]

query I
CALL range(0)
----

statement error
FROM nowhere
----
<REGEX>:Catalog Error.*nowhere.*
"""


def test_the_dialect(lake):
    sqllogic.run(DIALECT, lake)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# only a comment", "tests nothing"),
        ("onlyif sqlite\nstatement ok\nSELECT 1", "tests nothing"),
        ("mode skip", "unknown directive"),
        ("require no_such_extension", "require failed"),
        ("loop i 0 1\n\nstatement ok\nSELECT 1", "no `endloop`"),
        ("statement ok\nSELECT '${MISSPELT}'", "MISSPELT"),
        ("statement ok\nFROM nowhere", "does not exist"),
        ("statement error\nSELECT 1\n----\nanything", "got none"),
        ("statement error\nFROM nowhere", "has its text"),
        ("statement error\nSELECT 'quoted' FROM nowhere\n----\nquoted", "expected: quoted"),
        ("query I\nSELECT 1\n----\n2", "expected:\n2\ngot:\n1"),
        ("query I\nFROM range(2)\n----\n0", "got:\n0\n1"),
        ("query I\nSELECT 1, 2\n----\n1\t2", "expected 1 columns"),
        ("query I\nSELECT 9007199254740993\n----\n9007199254740992", "got:"),
    ],
)
def test_a_wrong_file_fails(lake, text, complaint):
    with pytest.raises(sqllogic.Failure, match=complaint):
        sqllogic.run(text, lake)
