"""Runs that rlgrid copies to W&B, through the real client."""

import json
import signal
import socket
import subprocess
import sys

import pytest
from tracking_harness import only_folder, server_fixture, start_job, sync, the_run, toy  # noqa: F401

from harness import alive, kill, wait_until
from rlgrid import UserError, tracking
from rlgrid.study import load_study
from rlgrid.tracking.checks import check_tracking
from rlgrid.tracking.syncing import sync_report

ON = {"wandb": {}}
WHOLE = list(range(1, 11))


def steps(server):
    return [step for run in server.runs.values() for step in run.column("global_step")]


def start_and_reach_gate(study, server, gate=7, **settings):
    study.write(tracking=ON, params={"gate": gate}, **settings)
    job = start_job(study)
    wait_until(lambda: gate in steps(server))
    return job


def test_a_killed_and_resumed_run_is_one_run_with_the_whole_curve(study, server):
    job = start_and_reach_gate(study, server, tags=["paper", "x" * 70])
    family = job.process.children(recursive=True)
    assert any("rlgrid.tracking" in process.cmdline() for process in family)
    kill(job.process)  # the side process must die with it
    wait_until(lambda: not any(alive(process.pid) for process in family))
    del the_run(server).history[3:]  # as if these had still been in the client's buffer
    study.open_gate()
    start_job(study).finish()

    run = the_run(server)
    # The checkpoint was at 5, so both attempts logged 6 and 7, each with its number.
    assert steps(server) == [1, 2, 3, 4, 5, 6, 7, 6, 7, 8, 9, 10]
    assert run.column("attempt") == [1] * 7 + [2] * 5
    assert run.column("return") == steps(server)
    assert (run.state, run.summary["score"], run.project) == ("finished", 10, "toy")
    assert (run.facts["groupName"], run.facts["tags"]) == ("A/m", ["paper", "x" * 64])
    assert run.config.items() >= {"env": "A", "model": "m", "seed": 0, "params.gate": 7}.items()
    assert tracking.links(only_folder(study)) == {"wandb": f"{server.url}/team/toy/runs/{run.id}"}
    sent = repr(run)
    assert str(study.root) not in sent and socket.gethostname() not in run.facts.values()
    assert "wandb-metadata.json" not in run.files


def test_a_restart_keeps_the_id_and_numbers_its_curve(study, server):
    job = start_and_reach_gate(study, server, gate=3, trainers=toy(resume="restart"))
    job.process.send_signal(signal.SIGTERM)
    job.finish(code=1)
    study.open_gate()
    start_job(study).finish()
    assert steps(server) == [1, 2, 3, *WHOLE]
    assert the_run(server).column("restarts") == [0] * 3 + [1] * 10


def test_a_deleted_run_comes_back_whole_under_a_new_id(study, server):
    start_and_reach_gate(study, server, gate=5).kill_tree()
    server.delete(old := the_run(server).id)
    assert sync(study)
    assert the_run(server).id != old
    assert steps(server) == WHOLE[:5]
    assert tracking.links(only_folder(study))["wandb"].endswith(the_run(server).id)


def test_an_offline_study_and_its_report_go_up_with_sync_once(study, server, capsys):
    study.write(seeds=2, tracking={"wandb": {"offline": True, "project": "p"}})
    study.snakemake()
    report = study.root / "results/reports/toy"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(study.root)
        assert sync_report(load_study(), report)
    assert server.requests == 0

    assert "2 sent" in study.snakemake("sync")
    *runs, summary = server.runs.values()
    assert [run.column("return") for run in runs] == [WHOLE, [step + 1 for step in WHOLE]]
    assert {run.state for run in runs} == {"finished"}
    table = json.loads(summary.files[summary.summary["summary"]["path"]])
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert {(row["scope"], row["statistic"]): row["raw"] for row in rows}["A", "mean"] == 10.5
    figures = [name for name in summary.files if name.endswith(".png")]
    assert len(figures) == len(list(report.glob("figures/*.png"))) > 0

    server.requests = 0
    assert sync(study) and "2 up to date" in capsys.readouterr().out
    assert server.requests == 0


@pytest.mark.parametrize(
    "fault", ["hang", "refuse", pytest.param("refuse rows", marks=pytest.mark.slow)]
)
def test_a_faulty_server_costs_no_run_and_sync_makes_up_for_it(study, server, fault):
    server.fault = fault
    study.write(tracking={"wandb": {"timeout": "2s"}})
    assert "W&B is behind" in start_job(study).finish()
    assert only_folder(study).read_result().score == 10

    if fault != "hang":
        assert not sync(study)
    server.fault = None
    study.write(tracking=ON)
    assert sync(study)
    assert steps(server) == WHOLE


def test_a_server_that_comes_back_gets_the_rows_while_the_run_goes_on(study, server):
    server.fault = "refuse"
    study.write(tracking=ON, params={"gate": 4})
    start_job(study)
    log = only_folder(study).path / "tracking/wandb.log"
    wait_until(lambda: log.exists() and "refused" in log.read_text())
    server.fault = None
    wait_until(lambda: steps(server) == [1, 2, 3, 4])


def test_the_check_leaves_nothing_for_jobs_to_inherit(study, server):
    study.write(tracking=ON)
    code = """
import os, psutil
from rlgrid import study
from rlgrid.tracking.checks import check_tracking
before = set(os.environ)
check_tracking(study.load_study())
print(set(os.environ) - before, psutil.Process().children())
"""
    output = study.start("-c", code, program="python", WANDB_API_KEY="").finish()
    assert "there is no W&B login" in output and output.endswith("set() []\n")
    assert server.requests == 0


def test_tracking_that_is_off_loads_nothing_and_writes_nothing(study):
    study.write()
    folder = only_folder(study)
    code = f"""
import sys, pathlib
from rlgrid import tracking
from rlgrid.runs.folder import RunFolder
folder = RunFolder(pathlib.Path.cwd(), {folder.id!r})
with tracking.following([(folder.read_run(), folder)], None) as variables:
    heavy = ("wandb", "mlflow", "pydantic", "rich", "rlgrid.tracking.")
    print(variables, [name for name in sys.modules if name.startswith(heavy)])
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=study.root) == b"{} []\n"
    assert not (folder.path / "tracking").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tracking": {"wandb": {"project": "team/p"}}}, "tracking.wandb.project"),
        ({"tracking": {"wandb": {"api_key": "hunter2"}}}, "unknown key"),
        ({"tracking": {"mlflow": {"uri": "https://me:hunter2@host"}}}, "MLFLOW_TRACKING_URI"),
    ],
)
def test_mistakes_are_named_before_training(study, monkeypatch, settings, message):
    study.write(**settings)
    monkeypatch.chdir(study.root)
    with pytest.raises(UserError, match=message) as error:
        check_tracking(load_study())
    assert "config.yaml" in str(error.value) and "hunter2" not in str(error.value)
