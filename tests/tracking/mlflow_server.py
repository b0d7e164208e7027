"""A real `mlflow server` on loopback. Test modules import the fixture."""

import os
import socket
import sys
from pathlib import Path

import pytest

from harness import Call, wait_until


class MlflowServer:
    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = pytest.importorskip("mlflow").MlflowClient(self.url)

    def start(self):
        options = ["--host=127.0.0.1", f"--port={self.port}", "--workers=1"]
        command = [Path(sys.executable), "-m", "mlflow", "server", *options]
        environ = os.environ | {
            "MLFLOW_BACKEND_STORE_URI": "sqlite:///mlflow.db",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        self.call = call = Call(command, self.folder, environ, self.folder / "server.log")
        wait_until(lambda: "Uvicorn running" in call.output or call.process.poll() is not None)
        assert call.process.poll() is None, call.output

    def kill(self):
        self.call.kill_tree()

    def runs(self):
        experiment = self.client.get_experiment_by_name("toy")
        return self.client.search_runs([experiment.experiment_id]) if experiment else []

    def steps(self, name="return"):
        histories = (self.client.get_metric_history(run.info.run_id, name) for run in self.runs())
        return sorted(point.step for history in histories for point in history)


@pytest.fixture(name="mlflow_server")
def mlflow_server_fixture(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("mlflow"))
    server.start()
    yield server
    server.kill()
