import os
import subprocess
import sys
from pathlib import Path

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_500(serve, files, upstreams, upstream_options):
    server = serve("prompts.gw", "--sets", files / "online.gw", *upstream_options())
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "15", "--seed", "0"]
    command += ["--suppress-health-check", "all", "--no-color"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}
    run = subprocess.run(command, cwd=files, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert "Tested: 13" in run.stdout, run.stdout
    assert upstreams[1].seen
    assert "oneOf" not in server.http.get("/openapi.json").text  # a whole number fits two


def test_awkward_bodies_get_a_clear_refusal(serve, files):
    server = serve("regressor.gw", "--sets", files / "fixed.gw", "--audit-rate", 1)
    huge, row = b"9" * 400, b'{"row": [%s, "NA", "2026-01-01"]}'
    id = server.post("predict", {"row": [0.1, "NA", "2026-03-01"]})["id"].encode()
    cases = [
        (path, body)
        for path in ("predict", "sets", "feedback")
        for body in (b"", b"\xff", b"[" * 10**5)
    ]
    cases += [("predict", row % cell) for cell in (huge, b"1e999", b"NaN", b"[1]", b'"\\ud800"')]
    cases += [
        ("predict", b'{"row": [], "rows": []}'),
        ("route", b'{"rows": [%s[]]}' % (b"[]," * 10_000)),
    ]
    cases += [("sets", b'{"row": [%s, 0, 0]}' % huge), ("sets", b'{"row": {"probabilities": {}}}')]
    cases += [("feedback", b'{"id": "%s", "label": %s}' % (id, label)) for label in (huge, b'"1"')]
    for path, body in cases:
        response = server.http.post(f"/v1/{path}", content=body)
        assert response.status_code == 400, (path, body[:60], response.text)
        assert response.json()["error"]["message"]
