"""One module a topic. Each has a docstring, whose first line is its title, and `run(bench: Bench)`."""
