"""Scores from the files of W&B's client, without a server."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rlgrid.metrics import BeganAgain, Follower, MetricsError, prepare_resume, read_curve
from rlgrid.metrics.formats.wandb_files import AWAITED, FETCHED, SUPERSEDED
from rlgrid.metrics.formats.wandb_records import BLOCK_BYTES, read_records, write_records
from rlgrid.study.sections.metrics import Metrics

# Written offline by wandb 0.16.6, for {"eval": {"return": step + 0.5}, "loss": nan} with
# step=10, 20 and 30, and without finish(). Its last row follows the exit record.
OLD = Path(__file__).with_name("client-0.16.6.wandb").read_bytes()
WRITER = """
import json, sys, wandb
for id, rows in json.load(sys.stdin).items():
    wandb.init(id=id, mode="offline", reinit="finish_previous")
    for row in rows:
        wandb.log(row, step=row.pop("at", None))
"""


def rows(steps, plus=0.0, **more):
    return [{"at": step, "eval": {"return": step + plus}, **more} for step in steps]


LOGS = {
    "first": rows(range(10, 61, 10), text="x" * 20_000),  # in several blocks
    "second": rows(range(40, 101, 10), plus=0.5),
    "again": rows(range(10, 51, 10), plus=100),
    "phases": [{"step": step, "eval.return": 1} for step in [10, 20, 30, 40] * 2],
    "nan": [*rows([10, 20]), *rows([30, 40], plus=math.nan)],
    "unfinished": rows([10, 20, 30], plus=0.5),  # the last, which only Python's exit ends
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    environ = os.environ | {"HOME": str(folder)}
    command = [sys.executable, "-c", WRITER]
    subprocess.run(command, input=json.dumps(LOGS), text=True, cwd=folder, env=environ, check=True)
    paths = folder.glob("wandb/offline-run-*/*.wandb")
    return {path.stem.removeprefix("run-"): path.read_bytes() for path in paths} | {"old": OLD}


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def add(work, content, id="a", kind="offline-run", folder="../tracking"):
    number = len(list(work.parent.rglob("*.wandb")))
    path = work / folder / f"wandb/{kind}-20270101_00000{number}-{id}/run-{id}.wandb"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    return path


def settings(**changes):
    given = {"format": "wandb", "return": "eval.return"} | changes
    return Metrics(**given).model_dump(by_alias=True)


def curve(work, resumes=(), **changes):
    """Read as an extra metric, the return must come out the same."""
    read = read_curve(work, settings(**changes), resumes, also=["eval.return"])
    again, points = read.extra.metrics["eval.return"], dict(read.points())
    assert dict(zip(again.steps, again.values, strict=True)) == pytest.approx(points, nan_ok=True)
    return points


def as_fetched(work, content):
    (elsewhere := work.parent / "elsewhere/work").mkdir(parents=True)
    add(elsewhere, content)
    logged = Follower(elsewhere, settings()).new_rows()
    return [json.dumps({"_step": step, **values}) + "\n" for step, values in logged]


@pytest.mark.parametrize("log", ["old", "unfinished"])
@pytest.mark.parametrize(
    "place", [{}, {"kind": "run"}, {"folder": "out"}], ids=["offline", "online", "in work"]
)
def test_the_last_row_counts(work, written, log, place):
    path = add(work, written[log], **place)
    (path.parents[1] / "latest-run").symlink_to(path.parent)
    assert curve(work) == {10: 10.5, 20: 20.5, 30: 30.5}


def test_returns_that_turn_nan_have_diverged(work, written):
    add(work, written["nan"])
    assert math.isnan(read_curve(work, settings()).last_value())


RESUMED = {10: 10, 20: 20, 30: 30} | {step: step + 0.5 for step in range(40, 101, 10)}


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "as stored in format 1"])
def test_a_resumed_attempt_replaces_the_rows_that_it_repeats(work, written, marked):
    add(work, written["first"])
    resumes = [{}, prepare_resume(work, settings()) if marked else {}]
    add(work, written["second"], kind="run")
    assert curve(work, resumes) == RESUMED


def test_a_count_that_begins_again_is_an_error(work, written):
    path = add(work, written["phases"])
    with pytest.raises(MetricsError, match="falls from 40 to 10"):
        curve(work, step="step")
    path.write_bytes(written["first"])
    resumes = [{}, prepare_resume(work, settings())]
    add(work, written["again"])
    with pytest.raises(BeganAgain):
        curve(work, resumes)


def test_a_restart_counts_alone(work, written):
    first = add(work, written["second"], id="earlier")
    Path(f"{first}{SUPERSEDED}").touch()
    assert Follower(work, settings()).furthest_step() == 0
    Path(f"{first}{SUPERSEDED}").unlink()
    add(work, OLD)
    assert list(curve(work)) == [10, 20, 30]


@pytest.mark.parametrize("tail", [b"", bytes(500)], ids=["kill", "power cut"])
def test_a_torn_file_gives_its_whole_rows_but_no_final_score(work, written, tail):
    add(work, written["first"][: 3 * BLOCK_BYTES] + tail)
    with pytest.raises(MetricsError, match=r"run-a\.wandb is cut off .* `wandb\.finish\(\)`"):
        curve(work)
    assert curve(work, gaps="ignore") == {10: 10, 20: 20}

    resumes = [{}, prepare_resume(work, settings())]
    add(work, b"")
    add(work, written["second"])
    resumed = read_curve(work, settings(), resumes)
    assert dict(resumed.points()) == {step: value for step, value in RESUMED.items() if step != 30}
    assert "cut off" in resumed.notes[0]


def test_a_growing_file_gives_each_row_once(work, written):
    path, follower, steps = add(work, b""), Follower(work, settings()), []
    for size in [3, *range(5000, len(written["first"]), 5000), None]:
        path.write_bytes(written["first"][:size])
        steps += [row.step for row in follower.new_rows()]
    assert steps == [10, 20, 30, 40, 50, 60]


def test_a_fetched_history_serves_alone_and_gives_way_to_the_files(work):
    (work / FETCHED).write_text("".join(as_fetched(work, OLD)[:2]))  # as `wandb sync` sent it
    assert curve(work) == {10: 10.5, 20: 20.5}
    add(work, OLD)
    read = read_curve(work, settings())
    assert (dict(read.points()), read.counts) == ({10: 10.5, 20: 20.5, 30: 30.5}, [1, 1, 1])


def test_a_run_that_began_elsewhere_needs_the_servers_history(work, written):
    add(work, written["second"], kind="run")
    (work / "../tracking" / AWAITED).touch()
    with pytest.raises(MetricsError, match="`snakemake sync` fetches it"):
        curve(work)
    (work / FETCHED).write_text("".join(as_fetched(work, written["first"])))
    assert curve(work) == RESUMED


@pytest.mark.parametrize("log", ["old", "first"])
def test_records_are_written_as_the_client_writes_them(work, written, log):
    write_records(work / "copy", (record for record, _ in read_records(add(work, written[log]))))
    assert (work / "copy").read_bytes() == written[log]
