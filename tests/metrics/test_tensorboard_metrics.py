"""Event files, written by TensorBoard's own classes."""

import numpy as np
import pytest
from logged_runs import Logged, events
from tensorboard.summary import Writer

from rlgrid.metrics import LoggedRow, MetricsError
from rlgrid.metrics.formats import tensorboard_events

FILE = "runs/first/events.out.tfevents.1.host"


def returns(*rows):
    return events(*((step, step, "return", value) for step, value in rows))


@pytest.fixture
def run(tmp_path):
    return Logged(tmp_path, format="tensorboard", path="runs/*")


def test_scalars_written_as_tensors(run):
    writer = Writer(str(run.work / "runs/a"))
    writer.add_scalar("return", 1.5, step=10)
    writer.add_scalar("return", 2.5, step=20)
    writer.close()
    assert run.points() == [(10, 1.5), (20, 2.5)]


def test_other_summaries_other_files_and_links_are_passed_over(run):
    others = [(0, 99, "text", "hello"), (0, 99, "histogram", np.ones(3))]
    run.append(events(*others, (1, 5, "return", 1), (1, 5, "loss", 2)), FILE)
    run.append("weights", "runs/model.pt").append("weights", "runs/first/model.pt")
    (run.work / "runs/events.out.tfevents.link").symlink_to(run.work / FILE)
    assert list(run.follower().new_rows()) == [LoggedRow(5, {"return": 1, "loss": 2})]
    assert run.curve().last_step == 5


def test_a_resume_starts_a_new_file_after_a_torn_one(run):
    run.append(returns((100, 1), (200, 1), (212, 1), (213, 1))[:-9], FILE).resume()
    run.append(returns((205, 2), (300, 2)), "runs/again/events.out.tfevents.2.host")
    assert run.points() == [(100, 1), (200, 1), (205, 2), (300, 2)]


def test_one_writer_counts_the_steps_for_another(tmp_path):
    run = Logged(tmp_path, format="tensorboard", step="frames", scale=4)
    run.append(events((1, 1, "frames", 100), (3, 2, "frames", 200)), "learner/a.tfevents")
    run.append(events((2, 7, "return", 1), (4, 8, "return", 2)), "actor/a.tfevents")
    assert run.points() == [(400, 1), (800, 2)]


def test_episodes_that_end_at_one_step_all_count(run):
    assert run.append(returns((8, 1), (8, 2), (8, 6)), FILE).points() == [(8, 3)]


def test_following_a_file_byte_by_byte(run):
    follower, rows = run.follower(), []
    for byte in returns((1, 5), (2, 6)):
        run.append(bytes([byte]), FILE)
        rows += follower.new_rows()
    assert rows == [LoggedRow(1, {"return": 5}), LoggedRow(2, {"return": 6})]
    assert run.step() == 2


def test_zeros_at_the_end_are_no_damage_but_noise_is(run):
    assert run.append(returns((1, 5)) + bytes(50), FILE).points() == [(1, 5)]
    run.append(returns((2, 6)) + b"noise" * 5 + returns((3, 7)), "runs/b/a.tfevents")
    with pytest.raises(MetricsError, match=r"runs/b/a.tfevents is damaged at byte"):
        run.curve()


def test_a_wrong_tag_lists_the_tags(run):
    run.append(events((1, 1, "charts/SPS", 1), (1, 1, "charts/episodic_return", 1)), FILE)
    with pytest.raises(MetricsError, match="found: charts/SPS, charts/episodic_return, step"):
        run.curve()


@pytest.mark.parametrize("clock", [lambda s: 2 * s, lambda s: 1_700_000_000 + s, lambda s: s // 7])
@pytest.mark.parametrize(("end", "every"), [(100, 10), (50, 10), (50, 25)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_tag_that_counts_something_else_is_no_progress(run, clock, end, every, order):
    for step in range(every, end + 1, every):
        scalars = [(step, step, "return", step), (step, clock(step), "by_time", 0)]
        run.append(events(*scalars[::order]), FILE)
        assert run.step() == step
    assert (run.curve().last_step, run.curve().last_value()) == (end, end)


def test_a_tag_that_keeps_step_with_rare_returns_is_progress(run):
    for step in range(10, 101, 10):
        run.append(events((step, step, "loss", 1), (step, 9 * step, "frames", 1)), FILE)
        if step % 40 == 0:
            run.append(returns((step, 5)), FILE)
    assert (run.step(), run.curve().last_step) == (100, 100)


def test_phases_that_each_open_a_file_are_not_taken_for_workers(run):
    def write(folder, began):
        scalars = ((began + step, step, "return", began) for step in range(10, 101, 10))
        run.append(events(*scalars), f"runs/{folder}/events.out.tfevents.1")

    write("PPO_1", 0)
    write("PPO_2", 4)
    assert run.curve().last_value() == 2
    write("PPO_3", 200)
    with pytest.raises(MetricsError, match=r"PPO_3.*falls from 100 to 10.*`metrics.phases: add`"):
        run.curve()


def test_nul_bytes_anywhere_cost_only_the_records_under_them(tmp_path):
    rows = [(step, step + 0.1) for step in range(1, 21)]
    data, record = returns(*rows), len(returns(*rows)) - len(returns(*rows[:-1]))
    for start in range(200, 200 + record):
        run = Logged(tmp_path / str(start), format="tensorboard")
        curve = run.append(data[:start] + bytes(100) + data[start + 100 :], FILE).curve()
        assert {(step, round(value, 3)) for step, value in curve.points()} < set(rows)
        assert (len(curve.rows) >= 16, run.step(), curve.last_step) == (True, 20, 20)
        assert f"NUL bytes in {FILE}" in curve.notes[0]


def test_a_huge_record_is_refused(run, monkeypatch):
    monkeypatch.setattr(tensorboard_events, "LARGEST_RECORD", 1000)
    run.append(returns((1, 5)) + events((2, 2, "video", np.ones(1000))), FILE)
    with pytest.raises(MetricsError, match=f"{FILE} is larger than"):
        run.curve()
