"""Which score a run gets and keeps, whatever happens to its records and whoever shares it."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from rlgrid.backends.queues import survey
from rlgrid.cli import show
from rlgrid.cli.reset import reset
from rlgrid.driver.plan import Plan
from rlgrid.runs import attempt_logs, scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.status import needs_training
from rlgrid.study import ResolvedStudy, load_study
from rlgrid.terminal import text

NAN = math.nan
RISING = [(step, float(step)) for step in range(10, 101, 10)]


class Study:
    def __init__(self, root, name="mine", seeds=1, **metrics):
        trainer = {"command": "train {seed} {steps}", "metrics": metrics}
        settings = {"name": name, "envs": "A", "models": "m", "seeds": seeds, "steps": 100}
        path = root / "study.yaml"
        path.write_text(json.dumps(settings | {"trainer": "t", "trainers": {"t": trainer}}))
        self.root, self.study = root, ResolvedStudy.of(load_study(path))
        self.runs = self.study.runs
        self.run, self.folder = self.runs[0], RunFolder(root, self.runs[0].id)

    def train(self, rows=RISING, seed=0):
        folder = RunFolder(self.root, self.runs[seed].id)
        folder.write_run(self.runs[seed])
        folder.write_attempts([Attempt(1, "token", "", {}, pace=[(0, 0), (7, 100)])])
        folder.work.mkdir()
        names = ("step", "return", "loss")
        lines = (json.dumps({"won": 0.5} | dict(zip(names, row, strict=False))) for row in rows)
        (folder.work / "metrics.jsonl").write_text("\n".join(lines) + "\n")
        folder.trained.touch()
        return self

    def call(self):
        """What `snakemake` does first. Nothing may be left to train."""
        plan = Plan(self.study, self.root)
        assert not plan.to_train
        plan.write_folders()
        status = survey(self.runs, self.root)[0]
        assert status.stored or not status.result
        return status

    def outcome(self):
        return self.call().result.score, scoring.points(self.run, self.folder)


@pytest.mark.parametrize(
    "rows",
    [
        [(10, 1), (20, NAN)],
        [(10, 1), (20, -math.inf)],
        [(0, NAN)],
        [(10, 1), (10, NAN)],
        [(10, 1, 0.5), (20, 1, NAN)],
    ],
    ids=["nan", "inf", "only nan", "at one step", "the loss"],
)
def test_a_trainer_that_stops_on_nan_has_diverged(tmp_path, rows):
    assert Study(tmp_path).train(rows).call().result.score is None


def test_a_metric_that_is_nan_now_and_then_does_not_excuse_a_short_run(tmp_path):
    study = Study(tmp_path).train([(10, 1, 1), (20, 1, NAN), (30, 1, 1), (40, 1, NAN)])
    assert needs_training(study.run, study.folder)


@pytest.mark.parametrize(
    ("rows", "output", "diverged"),
    [
        ([(10, 1), (20, NAN)], "RuntimeError: CUDA error", True),
        ([(10, NAN)], "ValueError: the loss is NaN", True),
        ([(10, 1)], "ValueError: but found invalid values:\ntensor([[nan, nan]])", True),
        ([(10, NAN), (20, NAN)], "ImportError: no module named cv2", False),
        ([(10, 1)], "OSError: no space left", False),
    ],
)
def test_which_crashes_are_a_divergence(tmp_path, rows, output, diverged):
    study = Study(tmp_path).train(rows)
    study.folder.logs.mkdir()
    study.folder.log(1).write_text(output)
    attempt = Attempt(1, "", "", {}, outcome="failed", error=output.splitlines()[0])
    assert attempt_logs.crashed_on_nan(study.run, study.folder, [attempt]) == diverged


def test_frames_are_named_and_do_not_hide_a_half_done_seed(tmp_path):
    frames = [(4 * step, value) for step, value in RISING]
    study = Study(tmp_path, seeds=2).train(frames).train(frames[:5], seed=1)
    whole = study.call()
    assert whole.result.score == 100
    assert "logged 4 times its `steps`" in str(text.notes([whole]))
    assert "`metrics.scale: 0.25`" in whole.result.notes[0]
    assert "at step 200, where other seeds reach 400" in survey(study.runs, tmp_path)[1].error
    lenient = [replace(run, min_progress=0.5) for run in study.runs]
    assert survey(lenient, tmp_path)[1].result.score == 50
    assert not Study(tmp_path, scale=0.25).call().result.notes


def test_each_study_keeps_its_own_score_when_the_logs_are_gone(tmp_path):
    mine, other = Study(tmp_path).train(), Study(tmp_path, "other", **{"return": "won"})
    mine.call()
    files = [mine.folder.run_json, mine.folder.result_json, mine.folder.curve_csv]
    before = [path.read_bytes() for path in files]
    other.call()
    assert [path.read_bytes() for path in files] == before
    edited = Study(tmp_path, **{"return": "step"}, scale=0.95)
    assert (edited.call().result.steps, mine.folder.read_result().steps) == (95, 95)

    shutil.rmtree(mine.folder.work)
    assert other.outcome() == (0.5, [(step, 0.5) for step, _ in RISING])
    assert mine.outcome() == (100, RISING)
    assert [path.read_bytes() for path in files] == before
    assert edited.call().result.steps == 95


def retyped(content):
    """Every value becomes a list of lists, but for the format."""
    if not content.startswith((b"{", b"[")):
        return content.replace(b"10", b"ab")
    record = json.loads(content)
    wrong = {
        key: value if key == "format" else [[]]
        for key, value in (record[0] if isinstance(record, list) else record).items()
    }
    return json.dumps([wrong] if isinstance(record, list) else wrong).encode()


DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "cut at a line end": lambda content: b"".join(content.splitlines(keepends=True)[:-1]),
    "noise": lambda content: b"\xff\0" * 50,
    "list": lambda content: b"[]",
    "null": lambda content: b"null",
    "number": lambda content: b"[3]",
    "object": lambda content: b'{"format": "two"}',
    "retyped": retyped,
}
RECORDS = ("curve.csv", "result.json", "attempts.json", "job.json", "run.json")


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_neither_stops_a_command_nor_trains_a_finished_run(tmp_path, damage):
    for index, names in enumerate([*zip(RECORDS), RECORDS]):
        (root := tmp_path / str(index)).mkdir()
        study = Study(root).train()
        study.call()
        study.folder.job_json.write_text('{"backend": "slurm", "ended": true}')
        for path in (study.folder.path / name for name in names):
            path.write_bytes(DAMAGES[damage](path.read_bytes()))
        assert not needs_training(study.run, study.folder)
        assert study.outcome() == (100, RISING), names
        assert study.folder.read_run() == study.run
        show.show(study.call())
        study.folder.run_json.write_bytes(DAMAGES[damage](study.folder.run_json.read_bytes()))
        assert reset(study.runs, root)


def test_a_later_format_is_no_damage(tmp_path, capsys):
    study = Study(tmp_path).train()
    study.folder.run_json.write_text('{"format": 3}')
    with pytest.raises(SystemExit):
        study.call()
    assert "Upgrade" in capsys.readouterr().err


@pytest.fixture
def released(tmp_path):
    study = Study(tmp_path)
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    study.study = load_study(tmp_path / "config.yaml", ["models=done"])
    study.runs = study.study.runs
    study.run, study.folder = study.runs[0], RunFolder(tmp_path, study.runs[0].id)
    stored = study.folder.result_json
    stored.write_text(stored.read_text().replace('"score": 10.0', '"score": 18.0'))
    return study


def test_a_result_of_format_1_is_scored_anew_once(released):
    assert released.call().result.score == 10
    (released.folder.work / "metrics.jsonl").write_text("no longer read")
    assert released.call().result.score == 10


def test_a_result_of_format_1_stands_without_its_logs(released):
    (released.folder.work / "metrics.jsonl").unlink()
    assert released.outcome() == (18, [(step, step) for step in range(1, 11)])


def test_a_result_of_format_1_that_the_rules_refuse_stays_and_does_not_train(released):
    log, before = released.folder.work / "metrics.jsonl", released.folder.result_json.read_bytes()
    rows = (json.dumps({"step": step, "return": 8 + step}) + "\n" for step in range(1, 11))
    log.write_text(log.read_text()[:312] + "".join(rows))
    assert "`metrics.resumed_count: from_zero`" in released.call().error
    assert not needs_training(released.run, released.folder)
    assert released.folder.result_json.read_bytes() == before
    released.run.trainer["metrics"]["resumed_count"] = "from_zero"
    assert released.call().result.score == 10
