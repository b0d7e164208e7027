"""What was inferred of a run is said beside its score, and the advice works."""

import json
import shutil
from dataclasses import replace

import pytest
from test_scoring import NAN, RISING, Study

from rlgrid.backends.queues import survey
from rlgrid.runs import extra_file, extra_metrics, scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.notes import notes_on
from rlgrid.terminal import text

LOST = [(step, value, 1 if step < 20 else NAN) for step, value in RISING]


def test_a_declared_metric_that_turns_nan_is_named_until_the_advice_is_taken(tmp_path):
    status = Study(tmp_path, also=["loss"]).train(LOST).call()
    assert (status.result.score, bool(status.version)) == (100, True)
    assert "'loss' is NaN from 20% of the run on" in str(text.notes([status]))
    assert not Study(tmp_path).call().notes
    study = Study(tmp_path, also=["loss"], gaps="ignore")
    assert not study.call().notes
    assert extra_metrics.series(study.run, study.folder, ["loss"], False)["loss"].score == 1


def test_a_metric_that_is_declared_later_has_its_note_once_it_is_read(tmp_path):
    Study(tmp_path).train(LOST).call()
    study = Study(tmp_path, also=["loss"])
    extra_metrics.series(study.run, study.folder, ["loss"], store=True)
    assert "'loss' is NaN" in study.call().notes[0]
    [path] = study.folder.extra.glob("*.json")
    path.write_text("[1]")
    assert study.call().result.score == 100


def test_a_crash_that_counts_as_a_divergence_says_so(tmp_path):
    study = Study(tmp_path).train(RISING[:3])
    study.folder.write_attempts([replace(study.folder.read_attempts()[0], outcome="diverged")])
    status = study.call()
    assert (status.result.score, status.notes) == (None, [scoring.CRASHED])


def test_a_divergence_by_earlier_rules_is_judged_again_if_the_logs_are_there(tmp_path):
    study = Study(tmp_path).train([(step, 5 if step == 90 else NAN) for step, _ in RISING])
    earlier = replace(study.call().result, score=None, notes=[])
    study.folder.write_result(earlier, study.folder.path)
    assert study.call().result.score == 5
    study.folder.write_result(earlier, study.folder.path)
    shutil.rmtree(study.folder.work)
    assert study.call().result.score is None


def test_a_stored_divergence_never_turns_into_a_failure(tmp_path):
    finished = Study(tmp_path).train().call().result
    study = Study(tmp_path)
    rows = zip(range(10, 60, 10), [NAN, 1, NAN, NAN, NAN], strict=True)
    lines = (json.dumps({"step": step, "return": value}) + "\n" for step, value in rows)
    (study.folder.work / "metrics.jsonl").write_text("".join(lines))
    study.folder.write_result(replace(finished, score=None, notes=[]), study.folder.path)
    status = study.call()
    assert (status.state, status.result.score) == ("finished", None)


def test_extra_metrics_by_earlier_rules_serve_only_without_the_logs(tmp_path):
    def score():
        return extra_metrics.series(study.run, study.folder, ["won"], store=False)["won"].score

    study = Study(tmp_path, also=["won"]).train()
    study.call()
    [path] = study.folder.extra.iterdir()
    path.rename(path.with_name(path.name.replace(f"-{extra_file.RULES}.", ".")))
    log = study.folder.work / "metrics.jsonl"
    log.write_text(log.read_text().replace("0.5", "0.25"))
    assert score() == 0.25
    log.write_text(log.read_text().replace("won", "other"))
    assert score() == 0.5
    shutil.rmtree(study.folder.work)
    assert score() == 0.5
    assert extra_metrics.logged_names(study.run, study.folder) == ["return", "won"]


def test_a_scale_that_the_study_has_set_is_not_advised_against(tmp_path):
    [note] = Study(tmp_path, scale=96).train().call().notes
    assert "96 times its `steps`, with `metrics.scale: 96`" in note
    assert "set `" not in note


def test_a_run_that_counts_evaluations_is_told_of_the_metric_that_counts_its_steps(tmp_path):
    study = Study(tmp_path).train([(n, 100, 20 * n) for n in range(1, 6)])
    error = survey(study.runs, tmp_path)[0].error
    assert "set `metrics.step: loss`." in error
    assert "min_progress" not in error
    assert Study(tmp_path, step="loss").outcome() == (100, [(20 * n, 100) for n in range(1, 6)])


def test_without_such_a_metric_it_is_told_of_scale(tmp_path):
    study = Study(tmp_path).train([(n, 7) for n in range(1, 6)])
    assert "set `metrics.scale`" in survey(study.runs, tmp_path)[0].error
    status = Study(tmp_path, scale=20).call()
    assert (status.result.score, status.notes) == (7, [])


def test_guesses_about_the_command(tmp_path):
    def notes(provenance, params=None, hydra=None, command="train {params}"):
        trainer = study.run.trainer | {"hydra": hydra, "command": command.split()}
        run = replace(study.run, params=params or {}, trainer=trainer)
        return json.dumps(notes_on(run, study.folder, replace(result, provenance=provenance)))

    study = Study(tmp_path).train()
    result = study.call().result
    assert "`hydra: true` or `false`" in notes({"hydra": True})
    assert notes({"hydra": True}, hydra=True) == "[]"
    got_null, clip = {"command": ["train", "--norm", "null"]}, {"clip": None}
    assert "null for 'norm'" in notes(got_null, clip, command="train --norm {params.clip}")
    assert notes(got_null, clip, command="train --norm {params.clip} 5") == "[]"
    assert "`rlgrid reset`" in notes({"hydra": True}, hydra=False)
    assert "the text null for 'k'" in notes({"command": ["t", "--k", "null"]}, {"k": None})
    assert notes({"command": ["t", "k=null"]}, {"k": None}) == "[]"


def test_the_terminal_the_status_and_the_report_name_a_metric_that_turned_nan(study):
    rows = [{"step": n, "return": 1, "cost": 1 if n < 9 else NAN} for n in range(1, 101)]
    (study.root / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    trainer = {"command": "cp {root}/log.jsonl metrics.jsonl", "metrics": {"also": ["cost"]}}
    settings = {"name": "s", "envs": "A", "models": "m", "seeds": 1, "steps": 100, "trainer": "t"}
    (study.root / "config.yaml").write_text(json.dumps(settings | {"trainers": {"t": trainer}}))
    said = study.snakemake(), study.rlgrid("status")
    files = (study.root / "results/reports/s" / name for name in ("index.html", "runs.csv"))
    for output in (*said, *(path.read_text() for path in files)):
        assert "is NaN from 9% of the run on" in output


@pytest.mark.parametrize(("start", "step"), [(500, 1), (0, 4)], ids=["it counts on", "frames"])
def test_a_parents_steps_are_taken_off_a_child_that_counts_on(tmp_path, start, step):
    study = Study(tmp_path, kind="train").train([(start + step * n, n) for n in range(1, 101)])
    parent = RunFolder(tmp_path, "A/parent/0-abc")
    parent.write_result(replace(study.call().result, steps=500), parent.path)
    child = replace(study.run, parent={"run": parent.id, "hash": "abc"})
    result, _ = scoring.score(child, study.folder)
    assert (result.score, result.steps) == (95.5, 100 * step)
    assert ("parent's 500 steps" in result.notes[0]) == bool(start)
