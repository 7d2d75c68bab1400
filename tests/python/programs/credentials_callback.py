"""Clients that ask a function for their password. The argument is the password's file."""

import os
import sys
import threading
import time
from pathlib import Path

import sanitized_forks  # noqa: F401

import tallis

path = Path(sys.argv[1])


def token():
    return tallis.Credentials(path.read_text().strip(), valid_for=0.4)


def failure_with(credentials):
    try:
        tallis.connect(os.environ["TALLIS_URL"] + "&timeout=200ms", credentials=credentials)
    except (tallis.Error, TypeError) as error:
        return str(error)


assert "ZeroDivisionError" in failure_with(lambda: 1 / 0)
assert "not int" in failure_with(lambda: 7)
assert "over 16383 bytes" in failure_with(lambda: "x" * 20000)
assert "must be a function" in failure_with("secret")

client = tallis.connect(credentials=token, timeout=30)
client.counter("hits").add()
print("{}", flush=True)
sys.stdin.readline()

if os.fork() == 0:
    client.counter("hits").add()
    os._exit(0)
assert os.wait()[1] == 0

# The program exits while one function is running, and before another has ever been called.
running = threading.Event()


def slow_token():
    if threading.current_thread() is not threading.main_thread():
        running.set()
        time.sleep(1.5)
    return token()


slow = tallis.connect(credentials=slow_token, timeout=30)
running.wait()
late = tallis.connect(credentials=lambda: token().password, timeout=30, lazy=True)
late.counter("hits").add_buffered()
