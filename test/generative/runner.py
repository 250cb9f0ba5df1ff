"""Playing scripts in another process, so that a crash or a hang is one script's failure."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from generative.script import play
from generative.world import Place, Setup, Wrong
from harness import Child, ChildDied, Lake

PATIENCE = 120


@dataclass
class Outcome:
    setup: Setup
    steps: list
    """Those that made sense, up to the one that failed."""
    failure: str | None
    sql: str

    @property
    def gist(self):
        return self.failure and self.failure.splitlines()[0]

    def __str__(self):
        failure = "".join(f"\n-- {line}" for line in (self.failure or "passed").splitlines())
        return f"-- {self.setup}\n{self.sql.rstrip()}{failure}"


class Runner:
    """Keeps its process from one script to the next, unless one fails."""

    def __init__(self, postgres):
        self.postgres = postgres
        self.child = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.child:
            self.child.kill()
        self.child = None

    def run(self, setup, script):
        """`script` is a seed, or a list of steps."""
        child = self.child = self.child or Child(lakefront=False, threads=1)
        with (
            tempfile.TemporaryDirectory(prefix="lakefront-") as folder,
            Lake(setup.catalog, Path(folder), self.postgres) as lake,
        ):
            options = {"write_path": setup.write_path, "inlining_row_limit": setup.inlining_row_limit}
            options |= {"max_pending_bytes": setup.max_pending_bytes, "key_cache_bytes": setup.key_cache_bytes}
            place = Place(folder, lake.open_sql(flusher=False, **options), lake.attach_sql(), f"{folder}/script.sql")
            Path(place.transcript).touch()
            child.start(play, setup, place, script)
            failure = self._wait()
            if failure:
                self.__exit__()
            sql = Path(place.transcript).read_text().replace(f"{folder}/", "")
        steps, made_sense = child.yielded[::2], [*child.yielded[1::2], True]
        return Outcome(setup, [step for step, did in zip(steps, made_sense, strict=False) if did], failure, sql)

    def _wait(self):
        try:
            self.child.result(PATIENCE)
        except Wrong as wrong:
            return str(wrong)
        except ChildDied:
            return f"the process ended with status {self.child.wait()}"
        except TimeoutError:
            return f"no end after {PATIENCE} s"
        except Exception as error:
            return "\n".join([f"the test itself failed with {type(error).__name__}", str(error), *error.__notes__])
        return None
