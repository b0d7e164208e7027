"""Both trackers, from jobs on Slurm and on Batch."""

import ctypes
import json
import os
import select
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from loopback_wandb import KEY
from mlflow_server import mlflow_server_fixture  # noqa: F401
from tracking_harness import HERE, server_fixture, the_run  # noqa: F401

from harness import wait_until
from rlgrid import tracking
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study

pytestmark = pytest.mark.slow
WHOLE = list(range(1, 11))


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.server_address) as far:
            other = {self.request: far, far: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextmanager
def reachable_from(slurm, port):
    """The cluster has a network of its own. This leads a port of its loopback to ours."""

    def listen_there():  # a namespace is entered by one thread, and kept by its sockets
        with Path(f"/proc/{slurm.daemons.pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socketserver.ThreadingTCPServer(("127.0.0.1", port), Relay)

    with ThreadPoolExecutor() as pool:
        relay = pool.submit(listen_there).result()
    relay.daemon_threads = True
    with relay:
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        yield
        relay.shutdown()


@pytest.fixture
def on_slurm(study, slurm, server, mlflow_server):
    def interrupt():
        slurm.run("scontrol", "requeue", job := slurm.jobs(study)[0]["JobId"])
        wait_until(lambda: slurm.jobs(study)[0]["JobState"] == "PENDING")
        slurm.hasten(job)

    with ExitStack() as stack:
        for port in (server.server_port, mlflow_server.port):
            stack.enter_context(reachable_from(slurm, port))
        yield SimpleNamespace(profile=("--profile", "profiles/slurm"), interrupt=interrupt)


@pytest.fixture
def on_batch(study, batch, server):
    def ledgers():
        (manifest,) = (key for key in batch.objects() if key.endswith("/manifest.json"))
        files = json.loads(batch.read(manifest))["files"]
        return [entry["size"] for name, entry in files.items() if name.endswith(".sent")]

    def interrupt():
        wait_until(lambda: ledgers() == [5 * 8] * 2)  # the rest is lost with the machine
        batch.kill_container(next(iter(batch.jobs)))

    secret = json.dumps({"WANDB_API_KEY": KEY})
    batch.client("secretsmanager").create_secret(Name=batch.bucket, SecretString=secret)
    profile = study.root / "profiles/aws-batch/config.yaml"
    profile.write_text(profile.read_text() + f"  aws_secret: \"'{batch.bucket}'\"\n")
    quiet = ("WANDB_", "MLFLOW_", "DO_NOT_TRACK", "HOME")
    image = {k: v for k, v in (os.environ | study.environ).items() if k.startswith(quiet)}
    batch.container_environ |= {k: v for k, v in image.items() if k != "WANDB_API_KEY"}
    yield SimpleNamespace(profile=("--profile", "profiles/aws-batch"), interrupt=interrupt)
    assert not any(KEY.encode() in batch.read(key) for key in batch.objects())


@pytest.fixture(params=["on_slurm", "on_batch"])
def backend(request):
    return request.getfixturevalue(request.param)


def both(mlflow_server, **settings):
    return {"wandb": settings, "mlflow": {"uri": mlflow_server.url, **settings}}


def test_an_interrupted_job_is_one_run_in_each_tracker(study, backend, server, mlflow_server):
    study.write(tracking=both(mlflow_server), params={"gate": 5}, checkpoint_every="10s")
    driver = study.start(*backend.profile)
    wait_until(lambda: mlflow_server.steps() == WHOLE[:5])
    wait_until(lambda: server.runs and the_run(server).column("return") == WHOLE[:5])
    backend.interrupt()
    study.wait_for("start", 2)
    study.open_gate()
    driver.finish()

    run, (copy,) = the_run(server), mlflow_server.runs()
    assert (run.column("return"), run.state, run.summary["score"]) == (WHOLE, "finished", 10)
    assert (mlflow_server.steps(), copy.info.status) == (WHOLE, "FINISHED")
    folder = RunFolder(study.root, load_study(study.root / "config.yaml").runs[0].id)
    assert tracking.links(folder).keys() == {"wandb", "mlflow"}
    assert not list(folder.path.rglob("*.wandb"))
    assert study.snakemake("sync").count("0 sent, 1 up to date") == 2


def test_trainers_that_log_by_themselves_keep_their_runs(study, backend, server, mlflow_server):
    for script in ("wandb_script.py", "mlflow_script.py"):
        shutil.copy(HERE / script, study.root)
        study.commit(script)
    scored = {"format": "wandb", "step": "global_step", "return": "charts/episodic_return"}
    trainers = {
        "w": {"command": "python {root}/wandb_script.py", "metrics": scored},
        "f": {"command": "python {root}/mlflow_script.py", "logs_to": "mlflow"},
    }
    models = {name: {"trainer": name} for name in trainers}
    study.write(tracking=both(mlflow_server), trainers=trainers, trainer="w", models=models)
    study.snakemake(*backend.profile)

    assert study.scores() == [100, 7]
    curves = sorted(run.column("global_step") for run in server.runs.values())
    assert curves == [[10], list(range(10, 101, 10))]
    assert [run.info.status for run in mlflow_server.runs()] == ["FINISHED"] * 2
    assert mlflow_server.steps("trainer/return") == [10]
    assert mlflow_server.steps("charts/episodic_return") == curves[1]
    assert study.snakemake("sync").count("0 sent, 2 up to date") == 2


def test_what_nodes_without_a_network_trained_goes_up_with_sync(
    study, slurm, server, mlflow_server
):
    study.write(tracking=both(mlflow_server))
    study.snakemake("--profile", "profiles/slurm")
    assert study.scores() == [10] and not server.runs and not mlflow_server.runs()
    assert study.snakemake("sync").count("1 sent") == 2
    assert the_run(server).column("return") == mlflow_server.steps() == WHOLE


def test_a_store_that_ended_with_its_batch_job_is_made_up_for(study, on_batch):
    study.write(tracking={"mlflow": {}})
    study.snakemake(*on_batch.profile)
    assert "1 sent" in study.snakemake("sync")
    client = pytest.importorskip("mlflow").MlflowClient(f"sqlite:///{study.root}/results/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    assert [point.step for point in client.get_metric_history(run.info.run_id, "return")] == WHOLE


def test_each_run_of_a_pack_is_a_run_in_each_tracker(study, backend, server, mlflow_server):
    resources = {"gpus": 1, "runs_per_gpu": 2, "runs_per_job": 3}
    study.write(seeds=3, tracking=both(mlflow_server), resources=resources)
    study.snakemake(*backend.profile, "--jobs", "1")

    jobs = [json.loads((folder / "job.json").read_text()) for folder in study.folders()]
    assert len({job["seat"]["pack"] for job in jobs}) == 1
    copies = sorted((run.column("return"), run.state) for run in server.runs.values())
    assert copies == [([step + seed for step in WHOLE], "finished") for seed in range(3)]
    ends = sorted((run.data.metrics["score"], run.info.status) for run in mlflow_server.runs())
    assert ends == [(score, "FINISHED") for score in (10, 11, 12)]
    assert mlflow_server.steps() == sorted(3 * WHOLE)
    assert study.snakemake("sync").count("0 sent, 3 up to date") == 2
