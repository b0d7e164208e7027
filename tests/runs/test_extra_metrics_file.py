"""How a run's extra metrics are stored, shared and read again."""

import errno
import io
import shutil

import pytest
from test_scoring import RISING, Study

from rlgrid.metrics import metric_table
from rlgrid.metrics.formats import jsonl
from rlgrid.runs import extra_metrics, scoring

ROWS = [(step, value, value / 10) for step, value in RISING]
LOSS = extra_metrics.Series(10, [(step, loss) for step, _, loss in ROWS])


def read(study, name, store=True, **options):
    return extra_metrics.series(study.run, study.folder, [name], store, **options)[name]


def files(study):
    return {path: path.read_bytes() for path in study.root.rglob("*") if path.is_file()}


def test_declared_metrics_are_stored_in_the_pass_that_scores(tmp_path, monkeypatch):
    study, lines = Study(tmp_path, also=["loss", "lost"]).train(ROWS), []
    parse = jsonl.Reader.parse
    monkeypatch.setattr(jsonl.Reader, "parse", lambda *a: lines.append(a) or parse(*a))
    scoring.store(study.run, study.folder)
    assert read(study, "lost") == "The trainer logged no numbers as 'lost'. Did you mean 'loss'?"
    assert len(lines) == len(ROWS)
    shutil.rmtree(study.folder.work)
    assert read(study, "loss") == LOSS
    assert read(study, "one").startswith("The trainer logged no numbers as 'one'.")
    assert read(study, "return") == (100, RISING)
    assert read(study, "won") == "'won' is not stored, and the run's logs are gone."
    assert extra_metrics.logged_names(study.run, study.folder) == ["loss", "return", "won"]


def test_a_metric_declared_later_is_stored_only_if_asked_and_scores_nothing_anew(tmp_path):
    Study(tmp_path).train(ROWS).call()
    study = Study(tmp_path, also=["loss"])
    before = files(study)
    assert study.call().stored
    assert read(study, "loss", store=False) == LOSS
    assert extra_metrics.logged_names(study.run, study.folder) == ["loss", "return", "won"]
    assert files(study) == before
    assert read(study, "loss") == LOSS
    shutil.rmtree(study.folder.work)
    assert read(study, "loss") == LOSS


def test_studies_that_share_a_run_each_find_their_own(tmp_path):
    mine = Study(tmp_path, also=["loss"]).train(ROWS)
    mine.call()
    alike, scaled = Study(tmp_path, "alike"), Study(tmp_path, "scaled", scale=2, also=["loss"])
    scaled.call()
    read(alike, "won")
    shutil.rmtree(mine.folder.work)
    assert (read(mine, "loss"), read(alike, "won").score) == (LOSS, 0.5)
    assert read(scaled, "loss").points[-1] == (200, 10)


def test_a_damaged_file_is_read_again_from_the_logs(tmp_path):
    study = Study(tmp_path, also=["loss"]).train(ROWS)
    study.call()
    [path] = study.folder.extra.iterdir()
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert read(study, "loss", store=False) == LOSS
    path.write_bytes(b"")
    read(study, "loss")
    shutil.rmtree(study.folder.work)
    assert read(study, "loss") == LOSS


def test_a_metric_that_ceased_gives_its_points_only_on_request(tmp_path):
    study = Study(tmp_path).train(ROWS[:2] + RISING[2:])
    assert "'loss' ceased long before the run ended" in read(study, "loss")
    assert read(study, "loss", unscored=True) == (None, LOSS.points[:2])


def test_logs_that_were_damaged_after_scoring(tmp_path):
    study = Study(tmp_path).train(ROWS)
    study.call()
    (study.folder.work / "metrics.jsonl").write_text("oh\n")
    assert "logs cannot be read: line 1 of metrics.jsonl" in read(study, "loss")
    assert extra_metrics.logged_names(study.run, study.folder) == ["return"]
    (study.folder.work / "metrics.jsonl").write_text('{"step": 10, "return": 1, "loss": 1}\n')
    assert "no longer those that it was scored on" in read(study, "loss")


class RoomForOneMetric(io.BytesIO):
    def write(self, data):
        if self.tell() >= 24 * len(ROWS):
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


@pytest.mark.parametrize("trouble", ["a full temporary disk", "a file in the way"])
def test_no_trouble_with_a_further_metric_costs_the_score(tmp_path, monkeypatch, trouble):
    study = Study(tmp_path, also=["loss"]).train(ROWS)
    if trouble == "a file in the way":
        study.folder.extra.touch()
    else:
        monkeypatch.setattr(metric_table, "SpooledTemporaryFile", lambda _: RoomForOneMetric())
    assert study.outcome() == (100, RISING)
