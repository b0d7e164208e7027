"""`rlgrid reproduce`: train a finished run again with its own code, and compare the scores."""

import os
import re
import subprocess
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.common import holding, statuses_of, stored_study
from rlgrid.cli.debug import without_trackers
from rlgrid.cli.selection import select_one
from rlgrid.files import last_lines, remove_tree
from rlgrid.nested import with_texts
from rlgrid.runner.devices import gpus
from rlgrid.runner.forking import RUNNER_COMMAND
from rlgrid.runner.software import conda
from rlgrid.runs import scoring
from rlgrid.runs.folder import REPRODUCED, RunFolder, link_to
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run
from rlgrid.runs.scale import Scale
from rlgrid.runs.snapshot import Snapshot, locate
from rlgrid.runs.status import Status, read_status
from rlgrid.terminal import console, live
from rlgrid.terminal.text import duration, score
from rlgrid.words import listed, number

ABSOLUTE_PATH = re.compile(r"(?<![\w.}/:*])/[^\s:,;'\"{]+")


def main(options: Namespace) -> None:
    study, root = stored_study(options), Path.cwd()
    run = select_one(options.run, study.all_runs, root)
    seeds = [r for r in study.runs if (r.env, r.label) == (run.env, run.label) and r.id != run.id]
    original, *others = statuses_of([run, *seeds])
    if not original.result:
        raise UserError(f"{run} is {original.state}, so it has no score to compare with.")
    runs = {each.id: each for each in study.all_runs}
    again = _train_again(original, runs)
    assert again.result
    console.print(f"\n{run}", style="bold")
    console.print(f"  stored:  {score(original.result)}\n  now:     {score(again.result)}")
    is_same = again.result.score == original.result.score
    console.print(_verdict(original, again, others), style="green" if is_same else "yellow")
    if not is_same and (changes := _other_conditions(original.result, again.result)):
        console.print(f"It trained with {listed(changes, 8)}.")
    console.print(f"Its files are in {again.folder.relative}.")


def _train_again(original: Status, runs: dict[str, Run]) -> Status:
    """Train a copy of the run, and before it each ancestor whose files are not here."""
    run, root = original.run, original.folder.root
    copy = replace(_with_own_code(run, original.folder), place=_id_of_copy(run), purpose="compared")
    if run.parent_id and not RunFolder(root, run.parent_id).has_work():
        parent = _train_again(statuses_of([runs[run.parent_id]])[0], runs).run
        if run.shorter:
            copy = replace(copy, shorter=run.shorter | {"run": parent.id}, parent=parent.parent)
        else:
            copy = replace(copy, parent=link_to(parent))
    folder = RunFolder(root, copy.id)
    with holding(folder.lock(), "rlgrid reproduce", folder.relative):
        if folder.trained.exists():  # one that was interrupted goes on
            remove_tree(folder.path)
        folder.write_run(copy)
    assert original.result
    console.print(f"Training {run} again. It took {duration(original.result.seconds)}.")
    devices = min(original.result.provenance.get("gpus", 0), len(gpus.visible_devices()))
    resources = ["--threads", copy.resources.get("threads", 1), "--gpus", devices]
    command = [*RUNNER_COMMAND, folder.relative, *resources, "--runs-per-gpu", 1]
    environ = os.environ | conda.variables(copy.trainer, root, [])
    with live.showing(lambda: [read_status(copy, folder)], lambda _: Scale()):
        subprocess.run(list(map(str, command)), env=environ, stderr=subprocess.DEVNULL)
    if not (status := read_status(copy, folder)).result:
        error = status.error or "".join(last_lines(folder.runner_log, 1)) or "it was stopped"
        raise UserError(f"{run} did not finish: {error}\n  {status.log or folder.relative}")
    return status


def _id_of_copy(run: Run) -> str:
    env, model, name = run.id.split("/")
    return f"{REPRODUCED}/{env}--{model}/{name}"


def _with_own_code(run: Run, folder: RunFolder) -> Run:
    """Return the run with the snapshot that it trained with, and its paths as they are here."""
    code, run = folder.code, _without_servers(run)
    snapshot = code and Snapshot.read(folder.root, code["snapshot"])
    if not snapshot:
        console.print(
            f"The code of {run} is not stored, so it trains with the present code.", style="yellow"
        )
        return replace(run, code=None)

    def moved_path(found: re.Match[str]) -> str:
        return str(locate(found[0], snapshot.root, folder.root)) + "/" * found[0].endswith("/")

    moved = partial(with_texts, change=partial(ABSOLUTE_PATH.sub, moved_path))
    return replace(run, code=code, trainer=moved(run.trainer), params=moved(run.params))


def _without_servers(run: Run) -> Run:
    """Turn the trackers off, but let one that the scores are read from write its files."""
    if run.trainer["metrics"]["format"] not in ("wandb", "mlflow"):
        return without_trackers(run)
    local = {"WANDB_MODE": "offline", "MLFLOW_TRACKING_URI": "sqlite:///{work_dir}/mlflow.db"}
    trainer = run.trainer | {"environ": run.trainer["environ"] | local}
    return replace(run, trainer=trainer, tracking={})


def _verdict(original: Status, again: Status, others: list[Status]) -> str:
    assert original.result and again.result
    old, new = original.result.score, again.result.score
    if old == new:
        curves = [repr(scoring.points(each.run, each.folder)) for each in (original, again)]
        return "The same score" + (", and the same curve." if curves[0] == curves[1] else ".")
    results = filter(None, (status.result for status in [original, *others]))
    scores = [result.score for result in results if result.score is not None]
    if old is None or new is None or len(scores) < 2:
        return "Another score."
    where = "within" if min(scores) <= new <= max(scores) else "outside"
    span = f"{number(min(scores))} to {number(max(scores))}"
    return f"Another score, by {new - old:+.3g}. It lies {where} the seeds' range of {span}."


def _other_conditions(old: Result, new: Result) -> list[str]:
    """Return each package and piece of hardware that differs, as "torch 2.8 in place of 2.7"."""
    before, now = (
        {key: result.provenance.get(key) for key in ("cpu", "gpu", "threads")}
        | result.provenance.get("packages", {})
        for result in (old, new)
    )
    differing = (name for name, value in before.items() if value and now.get(name) != value)
    return [f"{name} {now.get(name) or 'none'} in place of {before[name]}" for name in differing]
