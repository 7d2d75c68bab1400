"""Two clients of a server whose password changes. The argument is the password's file."""

import json
import os
import sys
from pathlib import Path

import sanitized_forks  # noqa: F401

import tallis

path = Path(sys.argv[1])
reader = tallis.connect(password_file=path)
client = tallis.connect(password=path.read_text().strip())
reader.counter("hits").add()
client.counter("hits").add()
print("{}", flush=True)

sys.stdin.readline()
client.set_credentials(path.read_text().strip())
print("{}", flush=True)

sys.stdin.readline()
child = os.fork()
if child == 0:
    client.counter("hits").add()
    os._exit(0)
print(json.dumps({"child": os.waitpid(child, 0)[1]}), flush=True)
