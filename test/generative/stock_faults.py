"""Where plain SQL is wrong in stock DuckLake, with or without lakefront. Scripts steer around these cases alone."""

import re

SPELLED_AS_CAST = ("UUID", "DATE", "TIME", "TIMETZ", "BLOB", "INTERVAL", "FLOAT", "DOUBLE")
SPELLED_AS_CAST += ("TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")
HASHED_AS_TEXT = ("U", "HUGEINT", "INTERVAL", "DECIMAL(38")


def can_write(setup, table):
    """Whether a plain INSERT or UPDATE, which may be inlined, leaves the table readable."""
    if setup.inlining_row_limit == 0 or setup.catalog == "duckdb":
        return True
    # Postgres and SQLite get a struct as text, in which a field of these types is SQL that cannot be read back.
    # Nor can a list of JSON.
    types = [column.type for column in table.columns.values()]
    return not any((one.name == "STRUCT" and one.holds(*SPELLED_AS_CAST)) or "JSON[]" in str(one) for one in types)


def keeps_digits(setup, column, text):
    """A DuckDB catalog reads an inlined float as a decimal first, which alters the last of many digits."""
    if setup.inlining_row_limit == 0 or setup.catalog != "duckdb" or not column.type.holds("FLOAT", "DOUBLE"):
        return True
    most = 7 if column.type.holds("FLOAT") else 15
    return all(len(digits) <= most for digits in re.findall(r"\d+", (text or "").replace(".", "")))


def can_update(table):
    """DuckLake's UPDATE takes the value that it hashes as text from the wrong row, or from beyond the last."""
    types = [table.columns[id].type.name for how, id in table.partition if how.startswith("bucket")]
    return not any(name.startswith(HASHED_AS_TEXT) for name in types)


def forgets_bounds(table, is_first_commit, statements):
    """DuckLake forgets a column's bounds if one of the files of a table's first commit has only NULL in it."""
    return is_first_commit and (bool(table.partition) or len(statements) > 1)


def loosens_bounds(setup, statements):
    """DuckLake answers `min` and `max` from bounds that count the inlined rows which their own transaction replaced."""
    return setup.inlining_row_limit > 0 and len(statements) > 1


def can_filter(table):
    """Filters, sorts, `min` and `max` go by bounds that were forgotten, or are of the type before a widening."""
    return not table.has_wrong_bounds


def unprunable(table):
    """The ids of the columns by which DuckLake skips the wrong files. Plain SQL hides them from it with TRY."""
    # It reads a float's bounds back as other numbers, and asks Parquet's Bloom filter for a blob's text.
    ids = {id for id, column in table.columns.items() if column.type.holds("FLOAT", "DOUBLE", "BLOB")}
    # It looks for a value only in its bucket, even among files that were written before there were buckets.
    return ids | {id for how, id in table.partition if how.startswith("bucket") and table.has_old_files}
