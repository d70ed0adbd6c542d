import json
import shutil
import signal
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import gatewise as gw
from gatewise.cli import main


def traffic(server, n, risk, rng):
    """Route n rows, label the audits in a shuffled order, and return the routed share."""
    X = rng.random((n, 2))
    made = server.post("route", {"rows": X.tolist()})["decisions"]
    safe = (rng.random(n) > risk(X[:, 0])).tolist()
    items = [{"id": made[i]["id"], "safe": safe[i]} for i in rng.permutation(n) if made[i]["audit"]]
    server.post("feedback", items)
    return np.mean([decision["routed"] for decision in made])


def healthy(x):
    return np.where(x > 0.5, 0.03, 0.6)


def query(server, statement):
    with closing(sqlite3.connect(server.ledger)) as db:
        return db.execute(statement).fetchall()


def metrics(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_shift_alarm_fallback_and_recalibration(serve, capsys):
    server, rng = serve("router.gw", "--audit-rate", 1), np.random.default_rng(0)
    original = server.model.read_bytes()

    def recalibrate():
        status = main(["recalibrate", str(server.model)])
        return status, "".join(capsys.readouterr())

    assert traffic(server, 5000, healthy, rng) > 0.4
    assert server.status()["router"]["alarm"] is None
    assert "no alarm" in recalibrate()[1]

    traffic(server, 500, lambda x: 0.4, rng)
    assert server.status()["router"]["alarm"]
    assert metrics(server)["gatewise_alarm",] == 1
    assert "Alarm since" in server.http.get("/").text
    assert "Every row goes to the reference" in server.log.read_text()
    assert "So far 0 have a label" in recalibrate()[1]

    for _ in range(3):
        assert traffic(server, 1000, lambda x: 0.4, rng) == 0
        status, message = recalibrate()
        assert (status, "still unsafe" in message) == (2, True)
    assert server.model.read_bytes() == original

    def settled(x):
        return np.where(x > 0.7, 0.01, 0.6)

    assert traffic(server, 1000, settled, rng) == 0
    status, message = recalibrate()
    assert (status, "1,000 calibration rows" in message) == (0, True)
    server.wait_for(lambda: server.status()["router"]["alarm"] is None)
    assert 0.2 < traffic(server, 3000, settled, rng) < 0.36
    assert server.status()["router"]["alarm"] is None

    server.model.write_bytes(original)
    gw.save(gw.load(server.model), server.model)
    assert server.post("reload")["router"]["alarm"], "the old file must bring its alarm back"


def test_predictions_equal_the_librarys(serve):
    server = serve("regressor.gw", "--audit-rate", 1)
    table = pd.DataFrame(
        {
            "sold": pd.date_range("2026-02-01", periods=60, freq="3D"),
            "extra": 1,
            "size": [*np.linspace(0, 1, 59), None],
            "<b>town</b>": ["NA", "Oslo", "Lima"] * 20,
        }
    )
    rows = json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
    expected = gw.load(server.model).decide(table)
    made = server.post("predict", {"rows": rows})["decisions"]
    assert 0 < expected.routed.sum() < 60
    assert [each["routed"] for each in made] == expected.routed.tolist()
    np.testing.assert_allclose([each["prediction"] for each in made], expected.prediction)
    assert server.post("predict", {"row": rows[7]})["prediction"] == made[7]["prediction"]
    assert "prediction" not in server.post("route", {"row": rows[7]})

    routed = next(each for each in made if each["routed"])
    receipt = server.post("feedback", {"id": routed["id"], "label": routed["prediction"]})
    assert receipt["status"] == "counted"
    assert (server.status()["router"]["labels"], server.status()["router"]["violations"]) == (1, 0)

    for change, message in [({"sold": "31/01/26"}, "'sold'"), ({"size": "big"}, "'size'")]:
        response = server.http.post("/v1/predict", json={"row": rows[0] | change})
        assert (response.status_code, message in response.text) == (400, True)
    server.model.write_text("<b>")
    assert server.http.post("/v1/reload").status_code == 409
    assert "<b>" not in server.http.get("/").text


def test_feedback_may_be_repeated_but_not_changed(serve):
    server = serve("router.gw", "--audit-rate", 1)
    first, second, low = (server.post("route", {"row": [x, 0]})["id"] for x in (0.9, 0.9, 0.1))
    items = [{"id": id, "safe": False} for id in (second, second, low)]
    assert [r["status"] for r in server.post("feedback", items)] == [
        "counted",
        "repeated",
        "stored",
    ]

    unknown = ["", "1", first + "0", "f" + first, first.replace("-", "-0"), "0-" + "9" * 60]
    refused = [({"id": id, "safe": True}, 404) for id in unknown]
    refused += [({"id": second, "safe": True}, 409), ({"id": first}, 400)]
    refused += [({"id": first, **x}, 400) for x in ({"safe": "no"}, {"label": 1}, {"save": True})]
    for item, status in refused:
        response = server.http.post("/v1/feedback", json=[{"id": first, "safe": True}, item])
        assert response.status_code == status, item
    assert server.status()["router"]["labels"] == 1
    assert server.post("feedback", {"id": first, "safe": True})["status"] == "counted"
    assert metrics(server)["gatewise_feedback_total", "counted"] == 2


@pytest.mark.parametrize("name", ["online.gw", "fixed.gw"])
def test_sets_equal_the_librarys(serve, name):
    server, rng = serve(name, "--review-budget", 0.2), np.random.default_rng(0)
    sets, budget = gw.load(server.model), gw.ReviewBudget(0.2)
    for p in rng.dirichlet([0.5] * 3, 100):
        by_name = dict(zip(["owl", "dog", "cat"], p[::-1], strict=True))
        made, review = server.post("sets", {"row": {"probabilities": by_name}}), budget.decide(p)
        receipt = server.post("feedback", {"id": made["id"], "label": "dog"})
        if name == "online.gw":
            expected = sets.predict(p)
            sets.update("dog", label_weight=review.label_weight)
        else:
            expected = sets.predict([p])[0]
        assert made["set"] == sets.classes_[expected].tolist()
        assert (made["review"], made["audit"]) == review[:2]
        assert receipt["status"] == ("counted" if review.review else "stored")
    assert 10 <= server.status()["sets"]["reviews"] <= 20
    assert len(server.post("sets", {"row": [None, 0.5, 0.5]})["set"]) == 3
    response = server.http.post("/v1/sets", json={"rows": [[1, 0, 0], [3.0, -2.0, 0.1]]})
    assert (response.status_code, "logits" in response.text) == (400, True)
    assert server.status()["sets"]["rows"] == 101
    assert server.http.post("/v1/route", json={"row": [1]}).status_code == 404


def test_swapping_files_drops_no_request(serve, files):
    server, stop = serve("router.gw"), Event()
    contents = [(files / name).read_bytes() for name in ("other.gw", "router.gw")]

    def ask(row):
        with server.client() as http:
            replies = []
            while not stop.is_set():
                replies.append(http.post("/v1/route", json={"row": row}))
            return replies

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(ask, row) for row in ([0.9, 0], [0.1, 0], ["bad", 0])]
        try:
            for content in contents * 3:
                server.model.write_bytes(content[:500])
                assert server.http.post("/v1/reload").status_code == 409
                (files / "new").write_bytes(content)
                shutil.move(files / "new", server.model)
                server.post("reload")
        finally:
            stop.set()
    high, low, bad = (job.result() for job in jobs)
    assert {reply.json()["routed"] for reply in high} == {True}
    assert {reply.json()["routed"] for reply in low} == {False}
    assert {reply.status_code for reply in bad} == {400}
    assert len({reply.json()["certificate"] for reply in high + low}) == 2
    assert query(server, "SELECT count(*) FROM decisions") == [(len(high) + len(low),)]


@pytest.mark.parametrize("store", [False, True])
def test_the_ledger_holds_inputs_only_on_request(serve, store):
    server = serve("prompts.gw", *["--store-inputs"] * store)
    made = server.post("route", {"row": "say hello to my secret"})
    statement = """SELECT printf('%x-%d', run, number), score, routed, substr(checksum, 1, 12)
                   FROM decisions JOIN models ON models.id = model"""
    expected = made["id"], made["score"], made["routed"], made["certificate"]
    assert query(server, statement) == [expected]
    server.kill(signal.SIGTERM)
    assert (b"secret" in server.ledger.read_bytes()) == store
    assert server.ledger.stat().st_mode & 0o077 == 0


def test_a_token_guards_all_but_health(serve):
    server = serve("router.gw", GATEWISE_TOKEN="s3cret")
    assert server.http.get("/health").json() == {"status": "ok"}
    for path in ("/", "/metrics", "/v1/status", "/openapi.json"):
        assert server.http.get(path).status_code == 401
        assert server.http.get(path, headers={"authorization": "Bearer s3cre"}).status_code == 401
        assert server.http.get(path, headers={"authorization": "Bearer s3cret"}).status_code == 200
        assert server.http.get(path, auth=("", "s3cret")).status_code == 200
    for header in ("x-api-key", "api-key"):
        assert server.http.get("/", headers={header: "s3cret"}).status_code == 200
        assert server.http.get("/", headers={header: "s3cre"}).status_code == 401
    assert "Evidence for an alarm" in server.http.get("/", auth=("", "s3cret")).text
    assert "s3cret" not in server.log.read_text()


def test_half_a_body_is_no_fault_of_the_server(serve):
    server = serve("router.gw")
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 10) as connection:
        connection.sendall(b"POST /v1/route HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Length: 9\r\n\r\n{")
    server.wait_for(lambda: "errors_total{" in server.http.get("/metrics").text)
    assert 'errors_total{status="408"} 1' in server.http.get("/metrics").text


def test_other_sites_and_large_bodies_are_turned_away(serve):
    server = serve("router.gw", "--max-body", 1000)
    assert server.url.startswith("http://127.0.0.1:")
    for headers in ({"origin": "https://site.example"}, {"host": "site.example"}):
        response = server.http.post("/v1/route", json={"row": [1, 0]}, headers=headers)
        assert response.status_code == 403
    assert server.http.post("/v1/route", content=iter([b" " * 600] * 2)).status_code == 413
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 10) as connection:
        connection.sendall(b"POST /v1/route HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Length: 999999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert server.status()["router"]["rows"] == 0


UPSTREAM = ["--surrogate-url", "http://127.0.0.1:1/v1", "--surrogate-model", "a"]
UPSTREAMS = [*UPSTREAM, "--reference-url", "http://127.0.0.1:1/v1", "--reference-model", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["router.gw", "--host", "0.0.0.0"], "GATEWISE_TOKEN"),
        (["router.gw", "--audit-rate", "5"], "0.05 means 5%"),
        (["router.gw", "--ledger", "other.gw"], "not a database"),
        (["router.gw", "--sets", "other.gw"], "two alike"),
        (["router.gw", "--review-budget", "0.1"], "none are served"),
        (["router.gw", *UPSTREAMS], "reads the prompt or the request"),
        (["prompts.gw", *UPSTREAM], "no default upstream"),
        (["missing.gw"], "no file"),
    ],
)
def test_a_bad_start_is_explained(files, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(files)
    monkeypatch.delenv("GATEWISE_TOKEN", raising=False)
    before = {path: path.read_bytes() for path in files.iterdir()}
    assert main(["serve", *arguments, "--port", "0"]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_a_ledger_takes_one_server(serve, capsys):
    assert main(["serve", str(serve("router.gw").model), "--port", "0"]) == 2
    assert "another server" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "litestar", None)
    assert main(["serve", "model.gw"]) == 2
    assert 'pip install ".[serve]"' in capsys.readouterr().err


def test_a_ladder_is_served_step_by_step(serve, files):
    rng = np.random.default_rng(0)
    hard, sure = rng.random((2, 3000))
    X = pd.DataFrame({"hard": hard, "sure": sure})
    quality = {"small": sure > 0.5, "medium": hard < 0.7, "large": np.ones(3000)}
    ladder = gw.Ladder(list(quality), alpha=0.05, confidence={"small": "sure"})
    gw.save(ladder.fit(X, quality, {"small": 1, "medium": 10, "large": 100}), files / "ladder.gw")
    server = serve("ladder.gw", "--audit-rate", 1)
    assert server.post("step", {"row": {"hard": 0.1}}) == {"ask": "small"}
    for hard, sure, model in [(0.9, 0.95, "small"), (0.1, 0.1, "medium"), (0.95, 0.1, "large")]:
        made = server.post("step", {"row": {"hard": hard}, "confidences": {"small": sure}})
        assert made["model"] == server.post("route", {"row": [hard, sure]})["model"] == model
    assert not made["routed"]
    assert made["candidate"] in ("small", "medium")  # both fail on this row
    made = server.post("route", {"row": [0.1, 0.1]})
    assert server.post("feedback", {"id": made["id"], "safe": False})["status"] == "counted"


def test_a_compiled_model_is_served_without_audits(serve, capsys):
    server, rows = (
        serve("compiled.gw", "--audit-rate", 1),
        np.random.default_rng(1).random((700, 2)),
    )
    made = server.post("predict", {"rows": rows.tolist()})["decisions"]
    assert [each["prediction"] for each in made] == gw.load(server.model).predict(rows).tolist()
    assert not any(each["audit"] or each["routed"] for each in made)
    server.kill()
    assert server.start().status()["router"]["rows"] == 700
    assert server.http.get("/").status_code == server.http.get("/metrics").status_code == 200
    assert main(["recalibrate", str(server.model)]) == 2
