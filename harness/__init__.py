"""What the tests, the benchmarks and the demo share: engines, lakes, child processes and throwaway servers.

The names below need only requirements.txt. `harness.postgres` needs the development tools.
"""

from harness.child import Child, ChildDied
from harness.engine import Connection, connect, literal, shell_command
from harness.lake import CATALOGS, Lake
from harness.sql import rows, status, value
from harness.wait import wait_until

__all__ = [
    "CATALOGS",
    "Child",
    "ChildDied",
    "Connection",
    "Lake",
    "connect",
    "literal",
    "rows",
    "shell_command",
    "status",
    "value",
    "wait_until",
]
