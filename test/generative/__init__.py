"""Random scripts, run on a lake and on native DuckDB tables, which must agree. docs/contributing.md has the commands.

A seed draws a `script.Setup` and a list of steps. A step names tables and columns by ids that never change, and holds
values as text. So it still means something once other steps are gone, which is what lets `shrink` remove them.
"""
