"""The faults. Each is over when its function returns."""

import contextlib
import resource
import time

from harness import ChildDied, rows, wait_until
from torture.run import READER, REPEATING_WRITERS, WRITERS
from torture.workload import PLAIN_WRITER, STOCK, attempt

FLUSH = "CALL lakefront_flush('lake')"
LEASE = 6


def kill(run):
    role = run.dice.choice([*WRITERS, READER, STOCK])
    run.end(role, kill=True)
    run.start(role)


def kill_in_a_flush(run):
    step = run.dice.choice(["after_read", "before_sync", "before_commit", "after_commit"])
    with run.guest(failpoints=f"flush.{step}=return(kill)") as doomed, contextlib.suppress(ChildDied):
        while True:
            doomed.call(attempt, FLUSH)


def freeze_past_the_lease(run):
    child = run.processes[run.dice.choice([*WRITERS, READER])]
    child.freeze()
    time.sleep(LEASE + 1)
    child.thaw()


def overtake_a_frozen_flusher(run):
    """It wakes after another has flushed its batch, and has expired every snapshot that it may."""
    step = run.dice.choice(["after_read", "after_read", "before_sync", "before_commit"])
    # Expiry under an open stock writer damages any DuckLake. And a batch of upserts would conflict even without the
    # fence, so at times there are only appends.
    resting = [STOCK, *REPEATING_WRITERS] if step == "after_read" else [STOCK]
    for role in resting:
        run.end(role, kill=False)
    with run.guest(failpoints=f"flush.{step}=1*return(stop)") as frozen, run.guest() as rival:
        rows(rival, FLUSH)
        frozen.start(_flush_again_and_again)
        frozen.wait_frozen()
        for _ in range(2):
            count = len(run.reports(PLAIN_WRITER, "done"))
            wait_until(lambda count=count: len(run.reports(PLAIN_WRITER, "done")) > count, "a write")
            rows(rival, FLUSH)
        rows(rival, "CALL lakefront_expire_snapshots('lake', older_than => now())")
        frozen.thaw()
        frozen.stop()
    for role in resting:
        run.start(role)


def _flush_again_and_again(db):
    while True:
        attempt(db, FLUSH)
        yield


def maintain(run):
    """It is killed at some moment, or after its end."""
    with run.guest() as guest:
        guest.start(rows, "CALL lakefront_maintain('lake', grace => '1 minute')")
        with contextlib.suppress(TimeoutError):
            guest.result(timeout=run.dice.uniform(0, 4))


def fail_writes_to_disk(run):
    """No file of any of lakefront's processes can be written past its first bytes."""
    limit = run.dice.choice([0, 300])
    pids = [child.process.pid for role, child in run.processes.items() if role != STOCK]
    for size in (limit, resource.RLIM_INFINITY):
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        time.sleep(run.dice.uniform(0.2, 1.2) if size == limit else 0)


def crash_postgres(run):
    run.lake.server.restart("immediate")


def cut_connections(run):
    run.proxy.cut()


def lose_a_commit(run):
    assert run.proxy.lose_commit(delivers=run.dice.random() < 0.8).sprung.wait(60), "nothing was flushed"


def lose_an_append(run):
    assert run.proxy.lose_append(delivers=run.dice.random() < 0.7).sprung.wait(60), "nothing was written"


def stop_s3(run):
    run.s3.stop()
    time.sleep(run.dice.uniform(0, 2))
    run.s3.start()


def weights(run):
    """The faults that this run can have. The slow ones are rare."""
    faults = {kill: 6, kill_in_a_flush: 1, freeze_past_the_lease: 1, overtake_a_frozen_flusher: 1, maintain: 2}
    faults |= {stop_s3: 4} if run.s3 else {fail_writes_to_disk: 10}
    if run.proxy:
        faults |= {crash_postgres: 3, cut_connections: 20, lose_a_commit: 8, lose_an_append: 20}
    return faults


def inflict(run, count, log=lambda text: None):
    """Each kind once, and then others up to `count`. Returns the number of rows in the end."""
    faults = weights(run)
    plan = run.dice.sample(list(faults), len(faults))
    plan += run.dice.choices(list(faults), list(faults.values()), k=max(count - len(plan), 0))
    try:
        run.wait_for_progress()
        for number, fault in enumerate(plan, 1):
            log(f"{number} {fault.__name__}")
            fault(run)
            time.sleep(run.dice.uniform(0, 0.3))
            run.wait_for_progress() if number % 10 == 0 else run.check_reports()
        return run.finish()
    except BaseException as error:
        error.add_note(f"Seed {run.seed}. The seed fixes the faults and the rows, but not the timing.")
        raise
