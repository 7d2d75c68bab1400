"""The counter drivers, as the fault tests use them."""

from types import SimpleNamespace

from support import wait_until

# The first counter that a Load adds to.
HOT = "load:0"


class Load:
    """Threads that add to counters on `servers`, by way of `route` if one is given."""

    def __init__(self, build, servers, route=None, keys=1, driver="counter_load", **settings):
        self.servers = servers
        self.names = [f"load:{index}" for index in range(keys)]
        self.process = build.driver(driver, route or servers, keys=keys, **settings)

    def total(self):
        return sum(map(self.servers.number, self.names))

    def wait_for_progress(self, adds=200):
        """More adds than there are threads, so some were made after an answer came."""
        goal = self.total() + adds

        def reached():
            assert self.process.returncode is None, repr(self.process.wait(None))
            return self.total() >= goal

        wait_until(reached, "the load to make progress")

    def finish(self):
        return SimpleNamespace(**self.process.finish().json)

    def assert_exact(self):
        """Every add succeeded, was applied once, and got a value of its own."""
        report = self.finish()
        assert (report.failed, report.unknown, report.repeated) == (0, 0, 0), repr(self.process)
        assert self.total() == report.ok > 0, repr(self.process)
        return report

    def assert_accounted_for(self):
        """No acknowledged add was lost or doubled, and none that failed was applied."""
        report = self.finish()
        assert report.repeated == 0, repr(self.process)
        total = self.total()
        assert 0 < report.ok <= total <= report.ok + report.unknown, f"{total} {self.process!r}"
        return report


class MixedLoad:
    """A thousand asynchronous adds a second, beside reads, a limiter and a held lock."""

    def __init__(self, build, url, **settings):
        self.process = build.driver("mixed_load", url, **settings)
        self.process.read_json()

    def run_until(self, condition):
        self.process.write("go\n")
        wait_until(condition, "the load to have run long enough")
        return SimpleNamespace(**self.process.finish().json)


class Client:
    """One client, a call at a time. An answer has a status, value, elapsed_ms and message."""

    def __init__(self, build, route, env=None, program="tests/drivers/counter_calls"):
        self.process = build.start(program, server=route, env=env)

    def send(self, line):
        self.process.write(line + "\n")

    def answer(self):
        return SimpleNamespace(**self.process.read_json(), message=self.process.read_line())

    def call(self, line):
        self.send(line)
        return self.answer()

    def must(self, line):
        answer = self.call(line)
        assert answer.status == "ok", f"{answer.message}\n{self.log}"
        return answer.value

    def insist(self, line, outage="unavailable"):
        """For a client whose timeout is so short that a busy machine might miss it, or one that
        may still report an outage that has just ended."""

        def succeeds():
            answer = self.call(line)
            assert answer.status in ("ok", "unavailable", "outcome_unknown", outage), answer.message
            return answer.status == "ok"

        wait_until(succeeds, f"{line} to succeed")

    def first_failure(self, name="n"):
        """The answer to opening the client, or else to its first add."""
        answer = self.call("open")
        return answer if answer.status != "ok" else self.call(f"add {name}")

    @property
    def log(self):
        return self.process.stderr


def connect(build, route, env=None):
    client = Client(build, route, env)
    client.insist("open")
    return client


def evict(servers, pattern):
    """Has a server with a volatile-* policy evict every key that has a TTL."""
    servers.primary().redis.config_set("maxmemory", 1)
    wait_until(lambda: not servers.names(pattern), "the keys to be evicted")
    servers.primary().redis.config_set("maxmemory", "64mb")
