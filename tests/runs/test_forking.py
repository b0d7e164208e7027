"""A forked runner is what the shell would have started."""

import os
import signal
import sys

import psutil
import pytest
from snakemake.shell import shell

from rlgrid.backends.base import RUNNER
from rlgrid.backends.patches import forked_runners
from rlgrid.runner.fork_server import ForkServer
from rlgrid.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are runners forked")


@pytest.fixture
def server(tmp_path):
    server = ForkServer(cwd=tmp_path)
    yield server
    server.close()


def test_a_fork_has_the_exit_code_of_a_runner(server):
    runners = [server.start(["--help"]), server.start(["no/folder/of/a/job"])]
    assert [runner.wait() for runner in runners] == [0, 2]


def test_a_signal_ends_one_fork_alone(server, tmp_path):
    with RunFolder(tmp_path, "A/m/0-abc").lock().held("the test"):
        killed, stopped = (server.start(["results/runs/A/m/0-abc"]) for _ in range(2))
        killed.kill()
        assert killed.wait() == -signal.SIGKILL
        assert psutil.Process(stopped.pid).parent().num_threads() == 1  # or no fork is safe
        assert os.getpgid(stopped.pid) == os.getpgrp()
        stopped.terminate()
        assert stopped.wait() in (1, -signal.SIGTERM)


@pytest.mark.parametrize(
    ("command", "environ", "is_forked"),
    [
        ("exec RUNNER --help", {}, True),
        ("source /dev/null; exec RUNNER --help", {}, False),
        ("exec RUNNER --help $HOME", {}, False),
        ("exec RUNNER --help > /dev/null", {}, False),
        ("exec RUNNER --help", {"BASH_ENV": os.devnull}, False),
    ],
)
def test_the_shell_is_left_out_only_where_it_would_do_nothing(
    command, environ, is_forked, server, monkeypatch
):
    forked, start = [], server.start
    monkeypatch.setattr(server, "start", lambda words: forked.append(words) or start(words))
    monkeypatch.setattr(forked_runners, "_server", lambda *_: server)
    monkeypatch.delenv("BASH_ENV", raising=False)
    forked_runners.fork_runners()
    shell(command.replace("RUNNER", RUNNER), additional_envvars=environ)
    assert forked == [["--help"]] * is_forked


def test_jobs_share_a_server_only_if_their_environments_are_the_same(monkeypatch):
    monkeypatch.setattr(forked_runners, "_servers", {})
    one, two, again = (
        forked_runners._server(os.environ | {"GOTO_NUM_THREADS": threads}, None)
        for threads in "121"
    )
    assert one is again is not two
