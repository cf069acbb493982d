"""A rehearsal's runs and uploads reach no server, and its downloads do."""

import ast
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from expt.execution.rank import own_tracking
from tests.support import PYTHON, need


@pytest.fixture
def server():
    """Answers everything, and lists what it was asked."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"weights")

        do_GET = do_PUT = do_POST = do_DELETE = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{web.server_port}", seen=seen)
        web.shutdown()


@pytest.fixture
def rehearse(tmp_path):
    def run(program, *writable, **variables):
        """Returns what the program printed, what was discarded, and why it was to be stopped."""
        scratch, journal = tmp_path / "scratch", tmp_path / "journal"
        scratch.mkdir(exist_ok=True)
        journal.write_text("")
        inherited = {**os.environ, "EXPT_SANDBOX_JOURNAL": str(journal), **variables}
        inherited |= {"no_proxy": "127.0.0.1", "MLFLOW_DISABLE_TELEMETRY": "true"}
        tagged = own_tracking.applied(inherited, {"expt.launch": "one"}, variables)
        env = own_tracking.of_rehearsal(tagged, scratch, writable, str(tmp_path))
        argv = [PYTHON, "-c", program]
        done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)
        records = [record.split(" ", 2) for record in journal.read_text().split("\0")[:-1]]
        texts = ([text for kind, _, text in records if kind == wanted] for wanted in "UX")
        done.discarded, done.refusals = texts
        assert done.returncode == 0 or done.refusals, done.stderr
        return done

    return run


REQUEST = """
from urllib.request import Request, urlopen
def send(method, url):
    try:
        return urlopen(Request(url, method=method)).read()
    except RuntimeError:
        pass
"""


def test_an_upload_stops_the_launch_before_it_is_sent_and_a_query_passes(rehearse, server):
    passing = ["GET /best.pt", "POST /graphql", "PUT /allowed/a", "PUT /bucket/kept/a"]
    passing += ["POST /upload/storage/v1/b/bucket/o?uploadType=media&name=kept%2Fa"]
    refused = ["PUT /best.pt?signature=secret", "DELETE /a", "POST /bucket/a?uploads"]
    refused += ["PUT /allowed-not/a", "PUT /bucket/kept-not", "POST /api/models/me/a/commit/main"]
    requests = [request.replace(" ", f" {server.url}").split() for request in passing + refused]
    program = f"{REQUEST}\nfor request in {requests}: send(*request)"
    done = rehearse(program, f"{server.url}/allowed/", "s3://bucket/kept")
    assert server.seen == passing and len(done.refusals) == len(refused)
    assert f"add {server.url}/best.pt to workload.writable" in done.refusals[0]


def test_a_child_process_and_an_asynchronous_client_are_guarded(rehearse, server):
    child = f"""
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session:
        await session.get("{server.url}/a")
        await session.put("{server.url}/a")
asyncio.run(main())
"""
    done = rehearse(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert server.seen == ["GET /a"] and len(done.refusals) == 1


def test_a_python_that_already_runs_is_guarded_once(rehearse, server):
    program = f"""{REQUEST}
import sys
from expt.hook._expt_hook import remote
remote.install()
remote.install()
send("PUT", "{server.url}/a")
print(sum(hasattr(finder, "guards_remote_writes") for finder in sys.meta_path))
"""
    unhooked = "import os, sys; del os.environ['PYTHONPATH']"
    done = rehearse(f"{unhooked}; os.execv(sys.executable, [sys.executable, '-c', {program!r}])")
    assert (server.seen, len(done.refusals), done.stdout) == ([], 1, "1\n")


def test_a_sweeps_launch_downloads_but_uploads_only_to_what_is_listed(shell, server):
    program = f"""{REQUEST}
import time
from _expt_hook.remote import shadow
with open(shadow.for_writing("s3://bucket/best.pt"), "wb") as file:  # as a bucket's client would
    file.write(send("GET", "{server.url}/start.pt"))
send("PUT", "{server.url}/kept/best.pt")
while True:
    print("rate: 5", flush=True)
    time.sleep(0.05)
"""
    shell.env["no_proxy"] = "127.0.0.1"
    sweep = (r"workload.metric='rate: (\S+)'", "workload.stop_after=0.1", "measure.repeats=1")
    command = ("--", PYTHON, shell.write("train.py", program))
    refused = shell.trial(*sweep, *command, status=1)
    assert f"add {server.url}/kept/best.pt to workload.writable" in refused["error"]
    assert server.seen == ["GET /start.pt"]
    done = shell.run(*sweep, f"workload.writable=['{server.url}/kept']", *command)
    assert "Discarded writes to s3://bucket/best.pt." in done.stdout
    assert server.seen[1:] == ["GET /start.pt", "PUT /kept/best.pt"]


MLFLOW = """
import mlflow
mlflow.set_tracking_uri("mlruns")
mlflow.set_experiment("mine")
client = mlflow.MlflowClient()
earlier = [run.info.run_id for run in mlflow.search_runs(output_format="list")]
with mlflow.start_run() as run:
    mlflow.log_text("weights", "model.txt")
client.create_registered_model(f"model{len(earlier)}")
for run_id in earlier:
    with mlflow.start_run(run_id):
        mlflow.log_metric("loss", 9)
    client.delete_run(run_id)
for run_id in (*earlier, run.info.run_id):
    print(mlflow.artifacts.load_text(f"runs:/{run_id}/model.txt"))
"""


@pytest.mark.slow
def test_mlflow_reads_the_store_that_the_script_names_and_leaves_it_as_it_was(rehearse, tmp_path):
    def files():
        return {x: x.is_file() and x.read_bytes() for x in (tmp_path / "mlruns").rglob("*")}

    real = rehearse(MLFLOW, str(tmp_path / "mlruns"), MLFLOW_ALLOW_FILE_STORE="true")
    before = files()
    assert real.discarded == [] and b"one" in before.values()
    done = rehearse(MLFLOW, MLFLOW_ALLOW_FILE_STORE="true")
    assert done.stdout.split() == ["weights", "weights"]
    assert done.discarded == ["MLflow runs", "MLflow models"] and files() == before


@pytest.mark.sites
@pytest.mark.tensorflow
def test_tensorflow_and_keras_read_back_what_they_saved_to_a_bucket(rehearse):
    program = """
import keras, tensorflow as tf
from _expt_hook.remote import shadow
shadow.SCHEMES = {"ram"}  # TensorFlow's own file system in memory stands in for a bucket
value = tf.Variable(0)
checkpoint = tf.train.Checkpoint(value=value)
manager = tf.train.CheckpointManager(checkpoint, "ram://bucket/run", max_to_keep=1)
for _ in range(3):
    manager.save()
    value.assign_add(1)
checkpoint.restore(tf.train.latest_checkpoint("ram://bucket/run"))
keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]).save("ram://bucket/best.keras")
model = keras.saving.load_model("ram://bucket/best.keras")
print(value.numpy(), model.count_params(), *tf.io.gfile.glob("ram://bucket/run/*.index"))
tf.io.write_file("ram://bucket/note", "text")
shadow.SCHEMES = set()
assert not (sent := tf.io.gfile.glob(["ram://bucket/*", "ram://bucket/run/*"])), sent
"""
    done = rehearse(program)
    assert done.stdout.split() == ["2", "2", "ram://bucket/run/ckpt-3.index"]
    assert {"ram://bucket/best.keras", "ram://bucket/run/ckpt-1"} <= set(done.discarded)


@pytest.fixture
def frameworks():
    folder = Path(sys.prefix, "frameworks", "site-packages")
    need(folder.is_dir(), "the frameworks that `make test-sites` installs")
    return str(folder)


@pytest.mark.sites
def test_fsspec_shows_a_rehearsal_its_own_changes_to_a_bucket(rehearse, frameworks):
    program = """
from fsspec.implementations.memory import MemoryFileSystem
real = MemoryFileSystem()
real.pipe({"/run/old": b"old", "/run/best": b"best"})
class Bucket(MemoryFileSystem):
    protocol = "s3"
bucket = Bucket()
with bucket.open("/run/best", "ab") as file:
    file.write(b"+")
bucket.mv("/run/old", "/run/new")
bucket.pipe("/kept/a", b"a")
print(bucket.cat("/run/*"), real.cat("/*/*"), sep="\\n")
"""
    done = rehearse(program, "s3://kept", PYTHONPATH=frameworks)
    seen, real = map(ast.literal_eval, done.stdout.splitlines())
    assert seen == {"/run/best": b"best+", "/run/new": b"old"}
    assert real == {"/run/best": b"best", "/run/old": b"old", "/kept/a": b"a"}
    assert done.discarded == ["s3://run/best", "s3://run/new", "s3://run/old"]


@pytest.mark.sites
def test_a_push_to_the_hub_is_answered_and_not_sent(rehearse, frameworks, server):
    program = """
from huggingface_hub import HfApi, create_repo
repo = create_repo("me/model").repo_id
print(HfApi().upload_folder(repo_id=repo, folder_path=".", run_as_future=True).result().oid)
"""
    hub = {"HF_ENDPOINT": server.url, "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = rehearse(program, PYTHONPATH=frameworks, **hub)
    assert (server.seen, done.refusals, done.discarded) == ([], [], [f"{server.url}/me/model"])
    assert len(done.stdout.strip()) == 40
