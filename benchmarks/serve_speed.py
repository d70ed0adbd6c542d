"""The server's request rate, the delay that the chat proxy adds, and memory. It needs wrk."""

import argparse
import json
import os
import re
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import gatewise as gw
from benchmarks.harness import print_table, race, resume
from benchmarks.serve_rivals import running, wrk

ROW = [0.9] + [0.123456] * 7
ONE, MANY = json.dumps({"row": ROW}), json.dumps({"rows": [ROW] * 1000})
LOADS = {"one row, 32": (ONE, 32), "one row, 1": (ONE, 1), "1,000 rows, 4": (MANY, 4)}


def table_router(folder: Path) -> Path:
    """Save one gate of 100 boosted trees on 8 features, for gatewise and for FastAPI."""
    rng = np.random.default_rng(0)
    X = rng.random((12_000, len(ROW)))
    safe = rng.random(len(X)) < X[:, 0] ** 0.25
    gate = HistGradientBoostingClassifier(early_stopping=False).fit(X[:9000], safe[:9000])
    router = gw.Router(gate=gate).fit(X[:9000], safe[:9000], X_cal=X[9000:], safe_cal=safe[9000:])
    joblib.dump((gate, router.certificate_.threshold), folder / "gate.joblib")
    gw.save(router, folder / "router.gw")
    return folder / "router.gw"


def rates(folder: Path) -> dict[str, dict[str, float]]:
    """The servers take turns under each load, three times."""
    served = {"empty": [], "gatewise": [table_router(folder)], "fastapi": [folder / "gate.joblib"]}
    with ExitStack() as stack:
        ports = {name: stack.enter_context(running(name, *served[name])).port for name in served}
        found = {}
        for load, (body, connections) in LOADS.items():
            rounds = [
                [wrk(port, "/v1/route", body, connections, 2)[1] for port in ports.values()]
                for _ in range(3)
            ]
            found[load] = dict(zip(ports, np.median(rounds, axis=0).tolist(), strict=True))
    return found


def post(connection: HTTPConnection, path: str, body: object) -> bytes:
    connection.request("POST", path, json.dumps(body).encode())
    response = connection.getresponse()
    assert response.status == 200
    assert response.getheader("x-gatewise-upstream", "surrogate") == "surrogate"
    return response.read()


def latencies(folder: Path) -> dict[str, float]:
    """The median seconds of the other paths, one request at a time."""
    rng = np.random.default_rng(0)
    X, proba = rng.random((3000, len(ROW))), rng.dirichlet([0.3] * 10, 2000)
    model = gw.RoutedRegressor(tolerance=0.3, synthetic_budget=10_000)
    gw.save(model.fit(X, X[:, 0] + X[:, 1] ** 2), folder / "model.gw")
    gw.save(gw.OnlineSets().fit(proba, proba.argmax(axis=1)), folder / "sets.gw")
    with running("gatewise", folder / "model.gw", "--sets", folder / "sets.gw") as server:
        http, rows = HTTPConnection("127.0.0.1", server.port), X[:1000].round(6).tolist()
        made = json.loads(post(http, "/v1/route", {"rows": rows * 10}))["decisions"]
        items, sets = (
            ({"id": each["id"], "label": 1.0} for each in made),
            proba[:1000].round(6).tolist(),
        )
        bodies = {
            "predict, one row": lambda: {"row": ROW},
            "predict, 1,000 rows": lambda: {"rows": rows},
            "sets, one row": lambda: {"row": sets[0]},
            "sets, 1,000 rows": lambda: {"rows": sets},
            "feedback, one label": lambda: next(items),
            "feedback, 100 labels": lambda: [next(items) for _ in range(100)],
        }
        return {
            name: race(
                {name: lambda n=name, b=body: post(http, f"/v1/{n.split(',')[0]}", b())}, 51
            )[name]
            for name, body in bodies.items()
        }


def proxy(folder: Path) -> dict[str, dict[str, float]]:
    """The same chat, straight to an instant upstream and through the proxy, in turns."""
    rng = np.random.default_rng(0)
    words, easy = [f"word{n}" for n in range(3000)], rng.random(3000) < 0.6
    prompts = [f"{'greet' if ok else 'prove'} {' '.join(rng.choice(words, 60))}" for ok in easy]
    gw.save(gw.Router().fit(prompts, easy), folder / "prompts.gw")
    chat = {"model": "m", "messages": [{"role": "user", "content": prompts[easy.argmax()]}]}
    with running("upstream") as upstream:
        options = []
        for side in ("surrogate", "reference"):
            options += [f"--{side}-url=http://127.0.0.1:{upstream.port}/v1", f"--{side}-model=m"]
        with running("gatewise", folder / "prompts.gw", *options) as server:
            ways = {"direct": upstream.port, "proxy": server.port}
            ways = {name: HTTPConnection("127.0.0.1", port) for name, port in ways.items()}
            return {
                kind: race(
                    {
                        n: lambda h=h, b=body: post(h, "/v1/chat/completions", b)
                        for n, h in ways.items()
                    },
                    rounds=1000,
                )
                for kind, body in (("whole", chat), ("stream", chat | {"stream": True}))
            }


def memory(folder: Path) -> list[tuple[int, float]]:
    """Resident megabytes over a million requests. No audit gets feedback, the worst case."""
    total, samples = 0, []
    with running("gatewise", table_router(folder), "--keep-rows", 300_000) as server:
        while total < 1_000_000:
            total += wrk(server.port, "/v1/route", ONE, 32, 6)[0]
            status = Path(f"/proc/{server.pid}/status").read_text()
            samples.append((total, int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1000))
    return samples


def main() -> None:
    parts = {part.__name__: part for part in (rates, latencies, proxy, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    os.environ |= {"OMP_NUM_THREADS": "1", "NO_PROXY": "127.0.0.1"}  # one core a server
    for name in parser.parse_args().only:
        with TemporaryDirectory() as folder:
            found = resume("serve_speed", name, lambda part=parts[name]: part(Path(folder)))
        if name == "rates":
            rows = [[load, *(f"{rate:,.0f}" for rate in by.values())] for load, by in found.items()]
            print_table(["Body, connections", "Empty handler", "gatewise", "FastAPI"], rows)
        elif name == "latencies":
            print_table(["Request", "ms"], [[k, f"{v * 1e3:.2f}"] for k, v in found.items()])
        elif name == "proxy":
            rows = [[kind, *(f"{s * 1e3:.2f}" for s in by.values())] for kind, by in found.items()]
            print_table(["Reply", "Direct, ms", "Through the proxy, ms"], rows)
        else:
            print_table(["Requests", "MB"], [[f"{n:,}", f"{size:.1f}"] for n, size in found])


if __name__ == "__main__":
    main()
