import numpy as np
import pytest

import gatewise as gw
from gatewise.core.errors import InputError
from gatewise.serve.service import Service
from gatewise.serve.settings import Settings

ZEROS, ERRORS = np.zeros(19), np.arange(1.0, 20.0)


def test_a_served_stream_equals_the_library_across_a_kill(serve, files):
    stream = gw.OnlineIntervals().fit(ZEROS, ERRORS, scale=ZEROS + 1)
    gw.save(stream, files / "intervals.gw")
    server, rng, hits = serve("intervals.gw"), np.random.default_rng(0), []
    for round in range(3):
        rows = [{"prediction": p, "scale": 2} for p in rng.normal(size=20).tolist()]
        refused = server.http.post("/v1/intervals", json={"rows": [*rows, rows[0] | {"scale": 0}]})
        assert refused.status_code == 400
        made = server.post("intervals", {"rows": rows})["decisions"]
        for row, decision in zip(rows, made, strict=True):
            expected = stream.predict(id=decision["id"], **row).tolist()
            assert [decision["lower"], decision["upper"]] == expected
        for decision, label in zip(made[:4:-1], rng.normal(0, 30, 15).tolist(), strict=True):
            receipt = server.post("feedback", {"id": decision["id"], "label": label})
            assert receipt["status"] == "counted"
            stream.update(label, decision["id"])
            hits.append(decision["lower"] <= label <= decision["upper"])
        if round == 1:
            server.kill()
            server.start()
    status = server.status()["sets"]
    assert (status["rows"], status["labels"], status["waiting"]) == (60, 45, 15)
    assert (status["coverage"], status["level"]) == (np.mean(hits), [stream.level_])


def test_fixed_intervals_and_their_refusals(serve, files):
    intervals = gw.ConformalIntervals().fit([[-1, 1]] * 19, ERRORS, by=["a"] * 19)
    gw.save(intervals, files / "intervals.gw")
    server = serve("router.gw", "--sets", files / "intervals.gw")
    rows = [{"prediction": [0, 2], "by": by} for by in "ab"]
    known, unseen = server.post("intervals", {"rows": rows})["decisions"]
    assert [known["lower"], known["upper"]] == pytest.approx([-17, 19])
    assert unseen["lower"] is unseen["upper"] is None
    assert server.post("feedback", {"id": unseen["id"], "label": 7})["status"] == "counted"
    assert server.post("feedback", {"id": unseen["id"], "label": 7.0})["status"] == "repeated"
    bad = [("intervals", {"row": row}) for row in (1, [0, 2], rows[0] | {"prediction": 1})]
    bad += [("feedback", {"id": known["id"], "label": y}) for y in ("1", True, 1e200, 10**400)]
    for path, body in bad:
        assert server.http.post(f"/v1/{path}", json=body).status_code == 400, body
    assert server.http.post("/v1/sets", json={"row": [1, 0]}).status_code == 404
    assert server.status()["sets"]["coverage"] == 1


def test_intervals_take_no_review_budget(tmp_path):
    gw.save(gw.ConformalIntervals().fit(ZEROS, ERRORS), tmp_path / "a.gw")
    with pytest.raises(InputError, match="the file has intervals"):
        Service(Settings((tmp_path / "a.gw",), tmp_path / "a.ledger", review_budget=0.1))
