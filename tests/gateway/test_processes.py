"""The real command, with training in a process of its own."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from threading import Thread

import httpx

from gatewise.cli import main

# Forks a gateway for each line that it reads, so that each does not import everything anew.
LAUNCHER = """
import os, signal, sys
import gatewise.gateway.http.app
from gatewise.cli import main
for line in sys.stdin:
    if not (pid := os.fork()):
        os._exit(main(["gateway", sys.argv[1], "--port", "0"]))
    print(pid, flush=True)
    os.waitpid(pid, 0)
"""


def test_twenty_kills_lose_no_verdict_and_spend_no_delta_twice(write_config, provider, connect):
    config, rng = write_config(judge="arbiter", learning={"concurrency": 4}), random.Random(0)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    launcher = subprocess.Popen([sys.executable, "-c", LAUNCHER, config], text=True, **pipes)

    def restart(n_sent):
        print(file=launcher.stdin, flush=True)
        pid = int(launcher.stdout.readline())
        url = next(m[1] for line in launcher.stderr if (m := re.search(r"at (http\S+) ", line)))
        gateway = connect(url, config)
        gateway.n_sent = n_sent
        gateway.status()
        return pid, gateway

    def send(gateway):
        with suppress(httpx.TransportError):
            gateway.traffic(30)

    verdicts, attempts = set(), set()
    for round in range(20):
        pid, gateway = restart(30 * round)
        (sender := Thread(target=send, args=[gateway])).start()
        gateway.wait_for(lambda g=gateway, n=round: g.status()["requests"] >= 12 * (n + 1))
        time.sleep(rng.uniform(0, 0.02) + 0.6 * (round % 6 == 5))
        os.kill(pid, signal.SIGKILL)
        sender.join()
        verdicts |= {*gateway.rows("SELECT * FROM outcomes WHERE degradation IS NOT NULL")}
        attempts |= {*gateway.rows("SELECT number, first, last, delta FROM attempts")}

    pid, gateway = restart(600)
    try:
        assert gateway.settled()["state"] == "routing"
        assert verdicts <= {*gateway.rows("SELECT * FROM outcomes")}
        final = gateway.rows("SELECT number, first, last, delta FROM attempts ORDER BY number")
    finally:
        os.kill(pid, signal.SIGTERM)
        launcher.communicate()
    assert len(verdicts) > 200
    assert attempts
    assert attempts <= {*final}
    assert [delta for *_, delta in final] == [0.1 / (k * (k + 1)) for k in range(1, len(final) + 1)]
    assert all(one[2] < next[1] for one, next in pairwise(final))
    shadows = Counter(body["messages"][0]["content"] for body in provider.calls("small"))
    assert shadows.total() - len(shadows) <= 20 * 4, "only calls in flight are repeated"


def test_the_demo_shows_the_cycle_and_says_that_it_uses_stand_ins(capsys):
    assert main(["gateway", "--demo"]) == 0
    printed = capsys.readouterr().out
    for text in ("stand-ins", "it has a certificate", "raise the alarm", "a new certificate"):
        assert text in printed
    assert re.search(r"Saved \$\d", printed)
