"""Looking at a live trainer."""

import subprocess
import sys

import pytest
from logged_runs import TEXT_FORMATS, Logged, as_jsonl, rising

from harness import TOY
from rlgrid.metrics import LoggedRow, MetricsError
from rlgrid.metrics.formats import csv_table, jsonl
from rlgrid.runner.attempts.monitor import RunMonitor
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.study import load_study

text_formats = pytest.mark.parametrize("format", TEXT_FORMATS)


@text_formats
def test_each_row_comes_once_however_the_writes_are_cut(tmp_path, format):
    header, write = TEXT_FORMATS[format]
    run = Logged(tmp_path, format=format, scale=2)
    follower, rows = run.follower(), []
    assert run.step() == 0
    for character in header + write([(10, 1.5), (20, 22.5)]):
        run.append(character)
        rows += follower.new_rows()
        assert run.step() == (rows[-1].step if rows else 0)
    assert rows == [LoggedRow(20, {"return": 1.5}), LoggedRow(40, {"return": 22.5})]


def test_a_look_ends_although_the_trainer_keeps_ahead(tmp_path):
    run = Logged(tmp_path).append(as_jsonl([(1, 0), (2, 0)]))
    for row in run.follower().new_rows():
        assert row.step <= 2
        run.append(as_jsonl([(row.step + 2, 0)]))


def test_rows_hold_every_number_and_pass_over_damage(tmp_path):
    run = Logged(tmp_path).append('oops\n{"step": "soon"}\n{"loss": 1}\n')
    run.append('{"step": 3, "train": {"loss": 0.5}, "note": "hi", "sizes": [1], "return": null}\n')
    assert list(run.follower().new_rows()) == [LoggedRow(3, {"train.loss": 0.5})]


def test_a_file_rewritten_for_a_new_column_repeats_no_row(tmp_path):
    run = Logged(tmp_path, format="csv").append("step,return\n1,5\n")
    follower = run.follower()
    assert list(follower.new_rows()) == [LoggedRow(1, {"return": 5})]
    run.rewrite("step,return,loss\n1,5,\n2,6,0.5\n")
    assert list(follower.new_rows()) == [LoggedRow(2, {"return": 6, "loss": 0.5})]


def test_a_cut_line_does_not_run_into_the_next_attempts_step(tmp_path):
    run = Logged(tmp_path, format="csv").append("step,return\n100,1\n20").resume()
    assert run.step() == 100
    assert run.append("150,2\n").step() == 150


@pytest.mark.parametrize(("format", "module"), [("jsonl", jsonl), ("csv", csv_table)])
def test_progress_parses_only_the_end_and_only_once(tmp_path, monkeypatch, format, module):
    monkeypatch.setattr("rlgrid.metrics.log.SKIMMED_BYTES", 2**16)
    header, write = TEXT_FORMATS[format]
    run = Logged(tmp_path, format=format).append(header + write((n, 0.5) for n in range(50_000)))
    parsed, parse = [], module.Reader.parse
    monkeypatch.setattr(module.Reader, "parse", lambda *args: parsed.append(1) or parse(*args))
    assert run.step() == 49_999
    assert len(parsed) < 10_000
    parsed.clear()
    assert run.append(write([(50_000, 1)])).step() == 50_000
    assert len(parsed) == 1


@pytest.mark.parametrize(
    ("format", "file"),
    [
        ("jsonl", "metrics.jsonl"),
        ("csv", "metrics.csv"),
        ("monitor", "0.monitor.csv"),
        ("evaluations", "evaluations.npz"),
        ("tensorboard", "events.out.tfevents.1"),
        ("mlflow", "mlflow.db"),
    ],
)
def test_noise_is_no_progress_and_a_plain_error(tmp_path, format, file):
    run = Logged(tmp_path, format=format).append(bytes(range(256)) * 9, file)
    assert run.step() == 0
    with pytest.raises(MetricsError, match=file):
        run.curve()


def test_json_lines_need_no_heavy_import(tmp_path):
    run = Logged(tmp_path).append(as_jsonl([(1, 2)]))
    code = f"""
import pathlib, sys
from rlgrid.metrics import Follower, read_curve
arguments = pathlib.Path.cwd(), {run.settings}
print(Follower(*arguments).furthest_step(), read_curve(*arguments).points())
print({{"numpy", "pandas", "pydantic", "tensorboard"}} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output == "1 [(1, 2.0)]\nset()\n"


def watching(study, seeds, attempts, **metrics):
    """The runner's view of seeds that share a process, and have each logged up to step 100."""
    study.write(seeds=seeds, trainers={"toy": TOY | {"metrics": metrics}})
    watched = []
    for run in load_study(study.root / "config.yaml").runs:
        folder = RunFolder(study.root, run.id)
        log = Logged(folder.work).append(as_jsonl(rising(10, 100)))
        watched.append((RunMonitor(run, folder, attempts(), seeds), log))
    return watched


def test_however_many_seeds_there_are_no_row_is_parsed_twice(study, monkeypatch):
    watched = watching(study, 40, lambda: [Attempt(1, "", "", {})])
    parsed, parse = [], jsonl.Reader.parse
    monkeypatch.setattr(jsonl.Reader, "parse", lambda *args: parsed.append(1) or parse(*args))
    for progress, log in watched:
        log.append(as_jsonl([(110, 0)]))
        progress.sample()
        assert progress.attempt.step == 110
    assert len(parsed) == 40


def test_each_of_many_seeds_that_count_from_zero_makes_progress(study):
    def attempts():
        return [Attempt(1, "", "", {}, pace=[(1, 100)]), Attempt(2, "", "", {}, found_state=True)]

    for progress, log in watching(study, 40, attempts, resumed_count="from_zero"):
        log.append(as_jsonl([(30, 0)]))
        progress.sample()
        assert progress.attempt.step == 130


def test_an_attempt_that_starts_over_has_none_of_the_last_ones_progress(study):
    ((earlier, log),) = watching(study, 1, lambda: [Attempt(1, "", "", {})])
    log.empty()
    attempts = [*earlier.attempts, Attempt(2, "", "", {})]
    assert RunMonitor(earlier.run, earlier.folder, attempts, 1).attempt.step == 0
