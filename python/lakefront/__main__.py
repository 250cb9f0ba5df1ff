"""`python -m lakefront` is the command `lakefront`."""

from lakefront._command import main

main()
