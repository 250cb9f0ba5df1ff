"""Writers and readers in several processes, under faults that a seed chooses. `make torture` runs it at length."""
