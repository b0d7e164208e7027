"""Seed groups: several seeds share a process, and each is a run like any other."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from harness import REPOSITORY, wait_until
from rlgrid import UserError
from rlgrid.runner import stopping
from rlgrid.runner.attempts.running import make_attempt_setup
from rlgrid.runner.devices.allocation import Allocation, ResourceRequest
from rlgrid.runner.processes.on_node import NodeProcesses
from rlgrid.runner.training import train_runs
from rlgrid.runs import scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.requests import stop_requests
from rlgrid.runs.run import Trial
from rlgrid.runs.status import Status, read_status
from rlgrid.study import load_study
from rlgrid.terminal import tables

COMMAND = (
    "python -S {root}/seeds_trainer.py --root {root} --seeds {seeds} --out {work_dirs} "
    "--steps {steps} {params}"
)


@pytest.fixture
def stop(monkeypatch):
    monkeypatch.setattr(stopping, "MIN_SIGNAL_LAG", 0)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # pytest keeps its own
    return stopping.Stop()


def write(study, trainer=None, params=None, **settings):
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    trainers = {"toy": {"command": COMMAND, "resume": "continue", **(trainer or {})}}
    models = {"m": {"params": params or {}}}
    study.write(**{"seeds": 3, "trainers": trainers, "models": models, **settings})


def stored(study, *arguments, changes=None, **settings):
    write(study, *arguments, **settings)
    folders = []
    for run in load_study(study.root / "config.yaml").runs:
        folders.append(RunFolder(study.root, run.id))
        folders[-1].write_run(replace(run, **changes or {}))
    return folders


def starts(study):
    return [(event["seeds"], event["step"]) for event in study.events("start")]


def outcomes(folders):
    return [[attempt.outcome for attempt in folder.read_attempts()] for folder in folders]


def assert_undisturbed(*folders):
    for folder in folders:
        run = folder.read_run()
        assert folder.result_json.exists()
        assert scoring.points(run, folder) == [(n, 100 * run.seed + n) for n in range(1, 11)]


def train_until_the_gate(study, folders, stop, then, **options):
    gates = len(study.events("gate"))
    with ThreadPoolExecutor() as pool:
        training = pool.submit(train_runs, folders, ResourceRequest(), stop, **options)
        try:
            then(study.wait_for("gate", gates + 1)[-1]["pid"])
        except BaseException:
            study.open_gate()
            raise
        training.result()


def kill(pid):
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("links", [True, False])
def test_one_process_trains_the_missing_seeds_and_each_has_its_output(
    study, stop, monkeypatch, links
):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    folders = stored(study, seeds=4)
    train_runs(folders[1:2], ResourceRequest(), stop)
    train_runs(folders, ResourceRequest(), stop)
    assert starts(study) == [([1], 0), ([0, 2, 3], 0)]
    assert_undisturbed(*folders)
    logs = [folder.log(1).read_text() for folder in folders]
    assert logs == ["training 0 2 3\n", "training 1\n", "training 0 2 3\n", "training 0 2 3\n"]


def test_the_seeds_share_the_time_of_their_process(study, stop):
    folders, began = stored(study, params={"gate": 5}), time.monotonic()

    def wait_for_a_sample(_):
        wait_until(lambda: folders[-1].read_attempts()[0].step == 5)
        study.open_gate()

    train_until_the_gate(study, folders, stop, wait_for_a_sample)
    results = [folder.read_result() for folder in folders]
    assert 0.9 < sum(result.seconds for result in results) < time.monotonic() - began + 0.02
    assert all(result.pace[-1][0] <= result.seconds for result in results)


def test_the_time_left_is_by_the_clock(study):
    folders = stored(study, seeds=8)
    attempt = Attempt(1, "", "", {"seeds": [0, 1, 2, 3]}, pace=[(0, 0), (15, 5)])
    statuses = [Status(f.read_run(), f, "running", attempts=[attempt]) for f in folders[:4]]
    assert statuses[0].seconds_left == tables._seconds_left(statuses) == 60
    statuses += [Status(folder.read_run(), folder, "pending") for folder in folders[4:]]
    assert tables._seconds_left(statuses) == 180


def test_a_seed_that_diverges_logs_nothing_or_falls_short_costs_only_itself(study, stop):
    folders = stored(study, params={"silent": 0, "nan": 1, "short": 2}, seeds=4)
    train_runs(folders, ResourceRequest(), stop)
    silent, nan, short, _ = (read_status(folder.read_run(), folder) for folder in folders)
    assert (silent.state, nan.state, short.state) == ("failed", "finished", "failed")
    assert "wrote nothing" in silent.error
    assert nan.result.score is None
    assert "exited 0 at step 2 of 10" in short.error
    assert_undisturbed(folders[3])


def test_the_others_go_on_when_a_diverged_seed_crashes_their_process(study, stop):
    blame = "ValueError: found invalid values: tensor([nan])"
    folders = stored(study, params={"nan": 1, "crash": 4, "blame": blame})
    train_runs(folders, ResourceRequest(), stop)
    assert outcomes(folders) == [["stopped", "exited"], ["diverged"], ["stopped", "exited"]]
    assert_undisturbed(folders[0], folders[2])


def test_a_crash_is_an_attempt_of_each_even_if_it_speaks_of_nan(study, stop):
    blame = "ValueError: found invalid values: tensor([nan])"
    folders = stored(study, params={"crash": 4, "blame": blame})
    train_runs(folders, ResourceRequest(), stop)
    assert outcomes(folders) == [["failed"]] * 3
    assert all(blame in folder.read_attempts()[0].error for folder in folders)


def test_only_seeds_that_were_left_in_the_same_state_go_on_together(study, stop):
    folders = stored(study, params={"gate": 4}, seeds=5)
    train_until_the_gate(study, folders[1:4], stop, kill)
    assert outcomes(folders) == [[], ["failed"], ["failed"], ["failed"], []]
    (folders[1].work / "checkpoint").unlink()  # as if the kill had come before its first
    study.open_gate()
    train_runs(folders, ResourceRequest(), stop)
    assert starts(study)[1:] == [([0, 4], 0), ([1], 0), ([2, 3], 4)]
    assert_undisturbed(*folders)


def test_a_seed_that_does_not_resume_begins_clean_by_itself(study, stop):
    folders = stored(study, params={"gate": 4, "forgets": 1})
    train_until_the_gate(study, folders, stop, kill)
    study.open_gate()
    train_runs(folders, ResourceRequest(), stop)
    assert starts(study)[-1] == ([1], 0)
    assert outcomes(folders)[1] == ["failed", "discarded", "exited"]
    assert_undisturbed(*folders)


def test_the_others_go_on_at_once_without_a_stopped_seed(study, stop):
    folders, free = stored(study, params={"gate": 4}), []

    def on_run_ended(folder):
        free.append((folder, len(starts(study))))

    def stop_the_first(_):
        stop_requests(study.root).add(folders[0].id)

    train_until_the_gate(study, folders, stop, stop_the_first, on_run_ended=on_run_ended)
    assert starts(study) == [([0, 1, 2], 0), ([1, 2], 4)]
    assert free == [(folders[0], 1), (folders[1], 2), (folders[2], 2)]
    (attempt,) = folders[0].read_attempts()
    assert "`rlgrid stop`" in attempt.error
    assert_undisturbed(*folders[1:])


def test_the_seeds_of_a_trial_are_held_together(study, stop):
    folders = stored(study, params={"gate": 6}, changes={"purpose": Trial(1, hold=3)})
    train_runs(folders, ResourceRequest(), stop)
    assert outcomes(folders) == [["held"]] * 3
    assert all(folder.held(3).exists() for folder in folders)


def test_a_seed_whose_parent_is_missing_costs_only_itself(study, stop):
    folders = stored(study)
    parent = {"path": "results/runs/A/p/0-x/work", "hash": "x", "run": "A/p/0-x"}
    folders[0].write_run(replace(folders[0].read_run(), parent=parent))
    train_runs(folders, ResourceRequest(), stop)
    assert "its parent A/p/0-x has not finished" in folders[0].runner_log.read_text()
    assert_undisturbed(*folders[1:])


def test_only_runs_that_differ_in_nothing_but_their_seed_share_a_seed_group(study):
    folders = stored(study, {"seeds_per_process": 5}, envs=["A", "B"])
    keys = [folder.seed_group for folder in sorted(folders, key=lambda folder: folder.id)]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert keys[0][1] == 5
    assert folders[0].read_run().takes_seed
    run, code = folders[0].read_run(), {"commit": None, "dirty": False, "version": "v"}
    trials = [{"purpose": Trial(1)}, {"purpose": Trial(1, hold=3)}]
    for change in [*trials, {"code": code | {"snapshot": "s"}}]:
        folders[0].write_run(replace(run, **change))
        assert folders[0].seed_group != keys[0]
    assert stored(study, envs=["A", "B"]) == folders  # the limit is not hashed
    assert stored(study, {"command": "x {seed}"})[0].seed_group is None


def command_for(folders, resumed=False):
    first, *others = [(folder.read_run(), folder) for folder in folders]
    setup = make_attempt_setup(*first, Attempt(1, "token", "", {}, resumed=resumed), {})
    return NodeProcesses(*first, Allocation(), setup, 0, others).launches[0].command[1:]


def test_a_list_inside_a_word_has_commas_or_is_one_of_hydras(study):
    folders = stored(study, {"command": "x --seeds={seeds} {work_dirs}"}, seeds=2)
    assert command_for(folders) == ["--seeds=0,1", *(str(folder.work) for folder in folders)]
    trainer = {"command": "x a={seeds} b=[{seeds}] out={work_dirs}", "hydra": True}
    folders = stored(study, trainer, seeds=2)
    paths = ",".join(f"'{folder.work}'" for folder in folders)
    assert command_for(folders) == ["a=[0,1]", "b=[0,1]", f"out=[{paths}]"]


def test_a_path_with_a_comma_stands_in_no_such_list(study):
    (folder,) = stored(study, {"command": "x {seeds} --out={work_dirs}"}, seeds=1)
    (elsewhere := RunFolder(study.root / "a,b", folder.id)).write_run(folder.read_run())
    with pytest.raises(UserError, match="has a comma"):
        command_for([elsewhere])


def test_each_seed_is_given_its_own_parent_and_checkpoint(study, monkeypatch):
    monkeypatch.chdir(study.root)
    trainer = {
        "command": "x {seeds} {work_dirs}",
        "parent_args": "--from {parents}",
        "resume_args": "--load {checkpoints}",
        "checkpoint": "*.pt",
    }
    for seed in (0, 1):
        (study.root / f"{seed}.npz").write_text(str(seed))
    folders = stored(study, trainer, seeds=2, models={"m": {"init_from": {"path": "{seed}.npz"}}})
    for folder in folders:
        folder.work.mkdir()
        (folder.work / "5.pt").write_text("weights")
    assert folders[0].seed_group == folders[1].seed_group
    assert command_for(folders, resumed=True)[4:] == [
        *("--from", str(study.root / "0.npz"), str(study.root / "1.npz")),
        *("--load", *(str(folder.work / "5.pt") for folder in folders)),
    ]


@pytest.mark.parametrize(
    ("trainer", "settings", "message"),
    [
        ({"command": "x {seeds}"}, {}, "command: {seeds} and {work_dirs} go together"),
        ({"command": "x {seed} {work_dirs}"}, {}, "{work_dirs} is only for a command with {seeds}"),
        ({"command": "x", "seeds_per_process": 2}, {}, "seeds_per_process: it is only for"),
        ({"environ": {"S": "{seed}"}}, {}, "environ.S: {seed} is one run's own"),
        ({"command": "x {seeds} {work_dir}"}, {}, "several. Use {work_dirs}."),
        ({"command": COMMAND + " {run_json}"}, {}, "{run_json} is one run's own"),
        ({"parent_args": "{parent}"}, {}, "Use {parents}."),
        ({"resume_args": "{checkpoint}", "checkpoint": "*.pt"}, {}, "Use {checkpoints}."),
        ({"cwd": "{work_dirs}"}, {}, "cwd: {work_dirs} stands for several runs"),
        ({"command": None, "roles": {"a": {"command": COMMAND}}}, {}, "`roles` make one run"),
        ({"logs_to": "wandb"}, {}, "logs_to: a process can be told of only one run"),
        ({"metrics": {"format": "mlflow"}}, {}, "format: a process can be told of only one run"),
        ({}, {"resources": {"nodes": 2}}, "{seeds} is for one machine"),
        ({}, {"models": {"m": {"init_from": {"path": __file__}}}}, "Add {parents} to the command"),
    ],
)
def test_what_cannot_work_is_refused(study, trainer, settings, message):
    with pytest.raises(UserError) as error:
        stored(study, trainer, **settings)
    assert message in str(error.value)
