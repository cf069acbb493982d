import re
import socket

import pytest

from tests.support import BRIEF, until
from tests.tracking.mlflow_server import Server

SECRETS = ("uri-pa55word", "inherited-t0ken", "typed-t0ken", "flag-t0ken")


@pytest.fixture
def server(shell, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shell.env["no_proxy"] = "127.0.0.1"
    return Server(shell)


@pytest.mark.sites
def test_a_server_that_is_down_or_dies_midway_is_filled_in_later_and_gets_no_secret(
    shell, server, runs_in
):
    uri = server.uri.replace("//", f"//me:{SECRETS[0]}@")
    shell.env["HF_TOKEN"] = SECRETS[1]
    script = f'env; echo "$@"; test "$MY_API_KEY $2" = "{SECRETS[2]} {SECRETS[3]}"'
    sweep = ("+vars.i=range(12)", f"tracking.uri={uri}", f"+env.MY_API_KEY={SECRETS[2]}", *BRIEF)
    down = shell.run(*sweep, "--", "sh", "-c", script, "sh", "--token", SECRETS[3], whole=True)
    assert f"127.0.0.1:{server.port} (from tracking.uri) was not updated" in down.stderr

    server.start()
    shell.env["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "120"  # a new server's first answers are slow
    process = shell.start("sync", "--uri", uri, whole=True)
    until(lambda: list(shell.path.glob("mlartifacts/*/*/artifacts/config.yaml")))
    server.kill()
    midway = shell.wait(process, status=1)
    assert "was not updated" in midway.stderr

    server.start()
    asked = shell.run("sync", status=1, whole=True)
    password = {re.search(r"Export it as (\w+)", asked.stderr)[1]: SECRETS[0]}
    said = [down, midway, *(shell.run("sync", env=password, whole=True) for _ in range(2))]
    client, runs = runs_in(server.uri)
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 13
    assert len(client.get_metric_history(runs["vars.i=0"].info.run_id, "throughput")) == 1
    assert client.list_artifacts(runs["vars.i=0"].info.run_id, "logs")

    stored = [path.read_bytes() for path in shell.path.rglob("*") if path.is_file()]
    shown = [(done.stdout + done.stderr).encode() for done in said]
    assert any(b"HF_TOKEN=***" in data for data in stored)
    assert not [
        secret for secret in SECRETS if any(secret.encode() in data for data in stored + shown)
    ]


def test_a_server_that_never_answers_costs_seconds_and_not_minutes(shell, server):
    with socket.create_server(("127.0.0.1", server.port)):
        done = shell.run(*BRIEF, "--", "true", env={"MLFLOW_TRACKING_URI": server.uri}, whole=True)
    assert "(from MLFLOW_TRACKING_URI) was not updated" in done.stderr
    assert "timeout=8" in done.stderr
