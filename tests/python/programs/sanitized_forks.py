"""Makes forks safe under a sanitizer, for the programs that import it."""

import contextlib
import os
import threading
from pathlib import Path

from checks import until


def other_threads_sleep():
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            state = (thread / "stat").read_text().rpartition(")")[2].split()[0]
            if state != "S" and int(thread.name) != threading.get_native_id():
                return False
    return True


# A child hangs if it is forked while another thread holds a lock of a sanitizer's allocator.
if "san.so" in os.environ.get("LD_PRELOAD", ""):
    os.register_at_fork(before=lambda: until(other_threads_sleep))
