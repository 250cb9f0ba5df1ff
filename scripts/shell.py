"""Opens the pinned DuckDB shell with lakefront loaded. Arguments go to the shell."""

import os
import sys

from harness.engine import shell_command

if __name__ == "__main__":
    command = shell_command(*sys.argv[1:])
    os.execv(command[0], command)
