"""The `seq` command."""

import pytest

MAX = 2**63 - 1


def numbers(run):
    return [int(line) for line in run.stdout.split()]


@pytest.mark.topologies
def test_create_next_and_raise(server, tallis):
    assert "does not exist" in tallis("seq", "next", "a{}b", status=1).stderr
    assert server.call("EXISTS", "a{}b") == 0
    assert tallis("seq", "create", "a{}b", "--start", 100, "--json").json["created"]
    assert "already exists" in tallis("seq", "create", "a{}b").stderr
    assert numbers(tallis("seq", "next", "a{}b", "--count", 3)) == [100, 101, 102]
    assert numbers(tallis("seq", "raise", "a{}b", 500)) == [500]
    assert numbers(tallis("seq", "raise", "a{}b", -7)) == [500]
    assert tallis("seq", "next", "a{}b", "--json").json == {"name": "a{}b", "value": 501}
    assert server.number("a{}b") == 501


def test_random_steps(server, tallis):
    tallis("seq", "create", "orders")
    taken = numbers(tallis("seq", "next", "orders", "--count", 10_000, "--random-step", 6))
    assert len(taken) == 10_000 and server.number("orders") == taken[-1]
    assert {b - a for a, b in zip([0] + taken, taken)} == {1, 2, 3, 4, 5, 6}
    tallis("seq", "next", "missing", "--random-step", 6, status=1)


def test_the_end_of_the_range(server, tallis):
    tallis("seq", "create", "ids", "--start", MAX - 1)
    run = tallis("seq", "next", "ids", "--count", 3, status=3)
    assert run.stdout == "" and "64 bits" in run.stderr
    assert numbers(tallis("seq", "next", "ids", "--count", 3, "--random-step", 1, status=3)) == [
        MAX - 1, MAX]
    assert server.number("ids") == MAX
