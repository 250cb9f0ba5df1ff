"""Two `lakefront serve` on one Postgres lake, under load, of which one is killed again and again."""

import contextlib
import http.client
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import rows, value, wait_until
from harness.door import Door
from harness.network import LOOPBACK, free_port
from harness.package import Service

CLIENTS = 12


class Client:
    """Sends each write to either server. One with an even number names a producer, and repeats until it is answered."""

    def __init__(self, number, seed, ports):
        self.number, self.dice = number, random.Random(f"{seed} {number}")
        self.doors = [Door(f"http://{LOOPBACK}:{port}", Service.token) for port in ports]
        self.answered, self.in_doubt = [], []

    def run(self, stop):
        for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
            options = {} if self.number % 2 else {"producer": f"client {self.number}", "sequence": n}
            while (outcome := self.send(n, options)) != "done" and options and not stop.is_set():
                time.sleep(0.01)
            if outcome == "done":
                self.answered.append(n)
            elif outcome == "unknown_outcome" or options:
                self.in_doubt.append(n)

    def send(self, n, options):
        try:
            reply = self.dice.choice(self.doors).post("events/insert", {"client": self.number, "n": n}, **options)
        except ConnectionRefusedError:
            time.sleep(0.005)
            return "unavailable"
        except (OSError, http.client.HTTPException):
            return "unknown_outcome"
        assert reply.status in (200, 503), reply.text
        return "done" if reply.status == 200 else reply.json["kind"]


def kill_servers_under_load(lake, seed, kills, log=lambda text: None):
    """Every fifth time, Postgres crashes too. Returns the number of rows in the end."""
    dice, ports, stop = random.Random(seed), [free_port(), free_port()], threading.Event()
    setup = lake.spawn()
    rows(setup, "CREATE TABLE lake.events (client INTEGER, n INTEGER); CALL lakefront_close('lake')")
    clients = [Client(number, seed, ports) for number in range(CLIENTS)]
    with contextlib.ExitStack() as stack:

        def start(port):
            service = stack.enter_context(Service(lake, "--flush-interval", "500 milliseconds", port=port))
            service.door()
            return service

        def wait_for_progress():
            for client, job, count in [(one, job, len(one.answered)) for one, job in zip(clients, jobs, strict=True)]:
                wait_until(lambda client=client, job=job, count=count: len(client.answered) > count + 5 or job.done())

        services = [start(port) for port in ports]
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(stop.set)
        jobs = [pool.submit(client.run, stop) for client in clients]
        for number in range(kills):
            wait_for_progress()
            time.sleep(dice.uniform(0, 1))
            victim = number if number < len(ports) else dice.randrange(len(ports))
            log(f"{number + 1} kill server {victim}")
            services[victim].kill()
            if number % 5 == 4:
                lake.server.restart("immediate")
            wait_for_progress()
            services[victim] = start(ports[victim])
        stop.set()
        for job in jobs:
            job.result()
        assert [service.stop() for service in services] == [0, 0], [service.log for service in services]

    stock = lake.stock()
    for client in clients:
        stored = value(stock, f"SELECT list(n) FROM lake.events WHERE client = {client.number}")
        assert len(stored) == len(set(stored)), f"writes of client {client.number} are doubled"
        assert not (lost := set(client.answered) - set(stored)), f"client {client.number} has lost {sorted(lost)}"
        assert not (extra := set(stored) - {*client.answered, *client.in_doubt}), f"refused, yet applied: {extra}"
    assert rows(lake.open(), "FROM lakefront_verify('lake')") == []
    return value(stock, "SELECT count(*) FROM lake.events")
