"""How W&B's server is reached, and how much is asked of it."""

import json
import ssl
import subprocess

import pytest
import wandb
from loopback_wandb import LoopbackWandb
from tracking_harness import inside, server_fixture  # noqa: F401

from rlgrid.tracking import wandb_history
from rlgrid.tracking.wandb_client import open_api


def fetch(study, server, steps):
    """Returns how many requests it took to get every row."""
    server.add("r", [{"_step": step, "return": 1} for step in steps], state="finished")
    with inside(study):
        run, path = open_api().run("team/toy/r"), study.scratch / "history"
        server.requests = 0
        assert wandb_history.store_history(run, path)
    assert [json.loads(line)["_step"] for line in path.read_text().splitlines()] == list(steps)
    return server.requests


@pytest.mark.parametrize("last", [10_000_000, 5_000_000_000])
def test_a_history_is_paged_by_its_rows_and_not_by_its_steps(study, server, last):
    assert fetch(study, server, range(0, last + 1, last // 100)) < 10


def test_a_page_that_the_server_thins_out_loses_no_row(study, server, monkeypatch):
    monkeypatch.setattr(wandb_history, "PAGE_ROWS", 20)
    server.most_samples = 30
    fetch(study, server, [*range(100), 1000])


def test_the_clients_own_settings_decide_on_a_certificate(study, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with LoopbackWandb(tls) as server:
        study.environ |= server.environ
        with inside(study), pytest.raises(wandb.errors.AuthenticationError, match="certificate"):
            open_api()
        study.environ["WANDB_INSECURE_DISABLE_SSL"] = "true"
        with inside(study):
            assert open_api().default_entity == "team"


def test_the_clients_own_proxy_is_used(study, server):
    study.environ |= {"WANDB_BASE_URL": "http://127.0.0.1:9", "WANDB_HTTP_PROXY": server.url}
    with inside(study):
        assert open_api().default_entity == "team"
