"""Starts servers by forking, so that each one does not import and compile everything anew.

It reads one JSON line a server, [arguments, environment, log file], and prints the process id.
"""

import json
import os
import signal
import sys
from pathlib import Path

import gatewise.cli.serve
import gatewise.gateway.http.served_chat
import gatewise.serve.http.run  # noqa: F401
from gatewise.cli import main
from gatewise.serve.files import WatchedFile

if __name__ == "__main__":
    for name in sys.argv[1:]:
        WatchedFile(Path(name)).load().warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        arguments, environment, log = json.loads(line)
        if pid := os.fork():
            print(pid, flush=True)
            continue
        os.environ.update(environment)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os._exit(main(arguments))
