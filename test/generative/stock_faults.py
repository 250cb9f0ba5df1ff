"""Where plain SQL is wrong in stock DuckLake, with or without lakefront. Scripts steer around these cases alone."""

SPELLED_AS_CAST = ("UUID", "DATE", "TIME", "TIMETZ", "BLOB", "INTERVAL", "FLOAT", "DOUBLE")
SPELLED_AS_CAST += ("TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")


def can_write(setup, table):
    """Whether a plain INSERT or UPDATE, which may be inlined, leaves the table readable."""
    if setup.inlining_row_limit == 0 or setup.catalog == "duckdb":
        return True
    # Postgres and SQLite get a struct as text, in which a field of these types is SQL that cannot be read back.
    return not any(
        column.type.name == "STRUCT" and column.type.holds(*SPELLED_AS_CAST) for column in table.columns.values()
    )
