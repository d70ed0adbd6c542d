import asyncio
import json
import resource
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import numpy as np
import pytest

import gatewise as gw
from gatewise.cli import main
from gatewise.monitor.supervisor import MonitorSettings
from gatewise.serve import service as service_module
from gatewise.serve.http.app import make_app
from gatewise.serve.messages import Feedback, HttpError
from gatewise.serve.service import Service
from gatewise.serve.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Audits show")

GOLDEN = Path(__file__).parents[1] / "golden" / "v1"
CLASSES = ["cat", "dog", "owl"]


def load(server, seed, risk):
    """Send rows and feedback until the server dies. Return the feedback sent and acknowledged."""
    rng, sent, acknowledged = np.random.default_rng(seed), [], []
    with server.client() as http:
        try:
            for _ in range(10_000):
                rows = http.post("/v1/route", json={"rows": rng.random((8, 2)).tolist()}).json()
                sets = http.post("/v1/sets", json={"row": rng.dirichlet([1] * 3).tolist()}).json()
                items = [{"id": d["id"], "safe": rng.random() > risk} for d in rows["decisions"]]
                items = [*items[::-1], {"id": sets["id"], "label": rng.choice(CLASSES)}]
                sent += items
                acknowledged += http.post("/v1/feedback", json=items).raise_for_status().json()
        except httpx.TransportError:
            return sent, acknowledged
    pytest.fail("The server was not killed.")


def uninterrupted(files):
    """Run the ledger's sets and labels through a stream that never stopped."""
    stream = gw.load(files / "online.gw")
    with closing(sqlite3.connect(files / "router.ledger")) as db:
        events = db.execute(
            """SELECT number, 0, number, detail FROM decisions WHERE detail LIKE '%probabilities%'
               UNION ALL SELECT after_decision, number, decision, report FROM feedback
               WHERE report LIKE '%label%' ORDER BY 1, 2"""
        ).fetchall()
    for _, is_label, id, text in events:
        content = json.loads(text)
        if is_label:
            stream.update(content["label"], id)
        else:
            assert (
                stream.predict(content["probabilities"], id).nonzero()[0].tolist() == content["set"]
            )
    return stream


def test_twenty_kills_under_load_lose_nothing_and_count_nothing_twice(serve, files):
    server = serve("router.gw", "--sets", files / "online.gw", "--audit-rate", 1)
    rng, counted, alarms = np.random.default_rng(0), set(), []
    for round in range(20):
        before = server.status()["sets"]["labels"]
        with ThreadPoolExecutor(3) as pool:
            risk = 0.02 if round < 12 else 0.6
            jobs = [pool.submit(load, server, [round, n], risk) for n in range(3)]
            server.wait_for(lambda n=before: server.status()["sets"]["labels"] > n + 5)
            time.sleep(rng.uniform(0, 0.03))
            seen = server.status()["router"]["alarm"]
            server.kill()
        server.start()
        alarms.append(server.status()["router"]["alarm"])
        assert seen in (None, alarms[-1])
        for sent, acknowledged in (job.result() for job in jobs):
            again = {r["id"]: r["status"] for r in server.post("feedback", sent)}
            assert all(again[receipt["id"]] == "repeated" for receipt in acknowledged)
            counted |= {item["id"] for item in sent if "label" in item}
        assert server.status()["sets"]["labels"] == len(counted)

    assert alarms[11] is None
    assert len({json.dumps(alarm) for alarm in alarms if alarm}) == 1
    last = server.status()
    server.kill()
    assert server.start().status() == last
    stream = uninterrupted(files)
    assert (last["sets"]["level"], last["sets"]["waiting"]) == ([stream.level_], stream.n_pending_)
    with closing(sqlite3.connect(server.ledger)) as db:
        query = "SELECT count(*), count(DISTINCT decision) FROM feedback WHERE counted"
        router = last["router"]
        total = router["labels"] + router["recalibration_labels"] + len(counted)
        assert db.execute(query).fetchone() == (total, total)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It needs Linux's prlimit.")
def test_a_file_that_cannot_grow_gives_an_error_and_no_receipt(serve):
    server = serve("router.gw", "--audit-rate", 1)
    item = {"id": server.post("route", {"row": [0.9, 0]})["id"], "safe": False}
    before, limits = server.status()["router"], resource.getrlimit(resource.RLIMIT_FSIZE)
    size = Path(f"{server.ledger}-wal").stat().st_size
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    for path, body in (("feedback", item), ("route", {"row": [0.9, 0]})):
        response = server.http.post(f"/v1/{path}", json=body)
        assert (response.status_code, "cannot be written" in response.text) == (503, True)
    assert server.http.get("/health").status_code == 503
    assert server.status()["router"] == before

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
    server.wait_for(lambda: server.http.get("/health").status_code == 200)
    assert server.post("feedback", item)["status"] == "counted"
    assert server.status()["router"]["violations"] == 1


def test_a_moved_or_locked_ledger_gives_503_until_that_ends(serve):
    server = serve("router.gw", "--audit-rate", 1)
    item = {"id": server.post("route", {"row": [0.9, 0]})["id"], "safe": False}
    moved = server.ledger.rename(server.ledger.with_suffix(".moved"))
    server.wait_for(lambda: "Move it back" in server.http.get("/health").text)
    assert server.http.post("/v1/feedback", json=item).status_code == 503
    with closing(sqlite3.connect(moved.rename(server.ledger))) as other:
        other.execute("BEGIN IMMEDIATE")
        server.wait_for(lambda: "locked" in server.http.post("/v1/feedback", json=item).text)
        assert server.status()["router"]["labels"] == 0
    server.wait_for(lambda: server.http.get("/health").status_code == 200)
    assert server.post("feedback", item)["status"] == "counted"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It needs Linux's prlimit.")
def test_a_swap_that_met_too_many_open_files_is_tried_again(serve, files):
    server = serve("router.gw")
    old = server.post("route", {"row": [0.9, 0]})["certificate"]
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    (files / "other.gw").replace(server.model)
    server.wait_for(lambda: "Too many open files" in server.http.post("/v1/reload").text)
    server.wait_for(lambda: not Path(f"{server.ledger}-wal").stat().st_size)
    assert server.post("route", {"row": [0.9, 0]})["certificate"] == old
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    server.wait_for(lambda: server.status()["files"][0]["certificate"] != old)
    assert server.log.read_text().count("Too many open files") == 1


def open_service(files, **options):
    served = files / "router.gw", files / "online.gw"
    options = {"monitor": MonitorSettings(audit_rate=1.0), "review_budget": 0.5} | options
    return closing(Service(Settings(served, files / "router.ledger", **options)))


def work(service, rng, n, risk=0.02):
    routes, sets = (
        service.route(rng.random((n, 2)).tolist()),
        service.sets(rng.dirichlet([1] * 3, n).tolist()),
    )
    items = [Feedback(each.id, safe=bool(rng.random() > risk)) for each in routes]
    items += [Feedback(each.id, label=str(rng.choice(CLASSES))) for each in sets]
    service.feedback([items[i] for i in rng.permutation(2 * n)[: -n // 10]])
    return items


def snapshots(service):
    router = service.served["router"]
    return router.snapshot(), service.status()


def test_recovery_is_exact_between_any_two_checkpoints(files, monkeypatch):
    monkeypatch.setattr(service_module, "CHECKPOINT_EVERY", 700)
    rng, state = np.random.default_rng(1), None
    for round in range(8):
        with open_service(files) as service:
            assert state in (None, snapshots(service))
            for _ in range(round + 1):
                work(service, rng, 60, risk=0.02 if round < 5 else 0.6)
            service.route([[None, 0.0]])
            state = snapshots(service)
    assert state[1].router.alarm


def test_a_full_disk_leaves_the_state_as_the_ledger_has_it(files, monkeypatch):
    monkeypatch.setattr(service_module, "PAUSE", 0)
    rng = np.random.default_rng(2)
    with open_service(files) as service:
        routes = service.route([[0.9, 0.0]] * 900)
        before, db = snapshots(service), service.ledger._db
        db.execute("PRAGMA max_page_count = 1")
        items = [Feedback(each.id, safe=False) for each in routes]
        with pytest.raises(HttpError, match="disk is full"):
            service.feedback(items)
        with pytest.raises(HttpError, match="disk is full"):
            service.sets(rng.dirichlet([1] * 3, 900).tolist())
        db.execute("PRAGMA max_page_count = 100000")
        service.probe()
        assert snapshots(service) == before
        assert service.feedback(items)[0].status == "counted"


@pytest.mark.parametrize(("limit", "left"), [({"keep_rows": 50}, 50), ({"keep_days": 1e-12}, 0)])
def test_retention_deletes_rows_but_not_the_alarm(files, limit, left):
    with open_service(files, **limit) as service:
        items = work(service, np.random.default_rng(3), 300, risk=0.6)
        list(service.prune())
        assert service.ledger._db.execute("SELECT count(*) FROM decisions").fetchone() == (left,)
        assert service.ledger._db.execute("SELECT count(*) FROM feedback").fetchone()[0] <= left
        with pytest.raises(HttpError, match="no longer"):
            service.feedback(items[:1])
        state = snapshots(service)
    with open_service(files, **limit) as service:
        assert snapshots(service) == state
        assert state[1].router.alarm
        assert service.route([[0.9, 0.0]])[0].id.endswith("-601")


def test_retention_in_bytes_deletes_the_oldest_and_no_more(tmp_path):
    rng = np.random.default_rng(4)
    proba = rng.dirichlet([1] * 1000, 100)
    gw.save(gw.ConformalSets().fit(proba, proba.argmax(axis=1)), tmp_path / "sets.gw")
    settings = Settings((tmp_path / "sets.gw",), tmp_path / "sets.ledger", keep_bytes=1_000_000)
    with closing(Service(settings)) as service:
        made = service.sets(proba.tolist()) + service.sets(proba.tolist())
        assert service.ledger.size() > 4_000_000
        while list(service.prune()):
            pass
        assert 900_000 < service.ledger.size() < 1_050_000
        assert service.feedback([Feedback(made[-1].id, label=0)])[0].status == "counted"
        with pytest.raises(HttpError, match="no longer"):
            service.feedback([Feedback(made[0].id, label=0)])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "newer gatewise"),
        ("PRAGMA application_id = 0", "not a gatewise"),
    ],
)
def test_another_database_is_left_alone(files, statement, message):
    with open_service(files) as service:
        service.ledger._db.execute(statement)
    content = (files / "router.ledger").read_bytes()
    with pytest.raises(ValueError, match=message):
        open_service(files)
    assert (files / "router.ledger").read_bytes() == content


def test_the_golden_ledger_opens_and_recalibrates(tmp_path):
    names = {"served_router.gw": "router.gw", "served_sets.gw": "online.gw"}
    for golden, name in (names | {"served.ledger": "router.ledger"}).items():
        shutil.copy(GOLDEN / golden, tmp_path / name)
    assert main(["recalibrate", str(tmp_path / "router.gw"), "-o", str(tmp_path / "new.gw")]) == 0
    assert gw.load(tmp_path / "new.gw").certificate_.n_calibration == 60
    with open_service(tmp_path) as service:
        status = service.status()
    assert status.router.alarm
    assert (status.router.rows, status.router.recalibration_labels) == (80, 60)
    assert (status.sets.rows, status.sets.reviews) == (20, 6)


def test_the_golden_ledger_of_version_2_opens_whole(tmp_path):
    files = GOLDEN.with_name("v2") / "served_ladder.gw", GOLDEN / "served_sets.gw"
    ledger = shutil.copy(GOLDEN.with_name("v2") / "served.ledger", tmp_path / "served.ledger")
    with closing(Service(Settings(files, ledger, MonitorSettings(audit_rate=1.0)))) as service:
        router, sets = service.status().router, service.status().sets
        assert router.alarm
        assert (router.rows, router.violations, router.recalibration_labels) == (60, 24, 8)
        assert (sets.rows, sets.labels, sets.waiting) == (5, 1, 4)
        entry = service.ledger.decision(60)
        assert (entry.input, entry.answered_by) == ("[0.95]", "large")
        assert service.feedback([Feedback("20ffd940ec-60", quality=(0, 1))])[0].status == "counted"


def test_a_migrated_ledger_keeps_its_alarm_its_audits_and_its_spent_delta(tmp_path):
    for golden, name in {"served_router.gw": "m.gw", "served.ledger": "m.ledger"}.items():
        shutil.copy(GOLDEN / golden, tmp_path / name)
    recalibrate = ["recalibrate", str(tmp_path / "m.gw"), "-o", str(tmp_path / "new.gw")]
    with closing(sqlite3.connect(tmp_path / "m.ledger")) as db:
        old_rows = db.execute("SELECT * FROM decisions").fetchall()
    assert main(recalibrate) == 0  # which only reads
    before = gw.load(tmp_path / "new.gw").certificate_
    for _ in range(2):
        with closing(Service(Settings((tmp_path / "m.gw",), tmp_path / "m.ledger"))) as service:
            assert service.status().router.alarm
            assert service.ledger._db.execute("PRAGMA user_version").fetchone() == (2,)
            rows = service.ledger._db.execute("SELECT * FROM decisions").fetchall()
    assert [row[:-1] for row in rows] == old_rows
    assert main(recalibrate) == 0
    assert gw.load(tmp_path / "new.gw").certificate_ == before
    assert before.delta < 0.1


@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_that_jumps_ahead_deletes_nothing_until_it_stays(files, monkeypatch, restart):
    def n_left(service):
        list(service.prune())
        return service.ledger._db.execute("SELECT count(*) FROM decisions").fetchone()[0]

    with ExitStack() as stack:
        service = stack.enter_context(open_service(files))
        service.route([[0.9, 0.0]] * 5)
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 40 * 86_400)
        if restart:
            stack.close()
            service = stack.enter_context(open_service(files))
        service.route([[0.9, 0.0]])
        assert n_left(service) == 6
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 86_400)
        assert n_left(service) == 1


def test_a_bug_gives_500_and_leaves_the_state_as_the_ledger_has_it(files):
    def fail(*_):
        raise ValueError("an index is off")

    async def send(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            return await http.post("http://localhost/v1/route", json={"row": [0.9, 0.0]})

    with open_service(files) as service:
        before, service.ledger.add_decisions = snapshots(service), fail
        response = asyncio.run(send(make_app(service)))
        assert (response.status_code, "index" in response.text) == (500, False)
        assert snapshots(service) == before
