"""Text with a pattern, JSON documents and NumPy's files, and the advice for a missing return."""

import json

import numpy as np
import pytest
from logged_runs import Logged, events, rising
from pydantic import ValidationError
from ruamel.yaml import YAML

from rlgrid.metrics import MetricsError
from rlgrid.metrics.advice import what_was_logged
from rlgrid.metrics.formats import document_log, text

PATTERN = r"step (?P<step>\S+).*reward (?P<return>\S+)"
POINTS = [(100, 1.5), (200, -2.0), (300, 40.0)]
STEPS, VALUES = map(list, zip(*POINTS, strict=True))
TABLE = "| rollout/ |\n|  ep_rew_mean     | {1} |\n| time/ |\n|  total_timesteps | {0} |\n"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "logs").mkdir()
    return tmp_path / "work"


def print_in(work, output, *resumed):
    """Store the output of the latest attempt. `resumed` is for the attempts after the first."""
    attempts = [{"number": n, "resumed": flag} for n, flag in enumerate([False, *resumed], 1)]
    (work.parent / "attempts.json").write_text(json.dumps(attempts))
    (work.parent / f"logs/attempt-{len(attempts)}.log").write_bytes(output.encode())


def lines(rows):
    return "".join(f"step {step} reward {value}\n" for step, value in rows)


@pytest.mark.parametrize(
    "output",
    [
        lines(POINTS),
        "Using cpu \udcff\n".encode(errors="replace").decode() + lines(POINTS).rstrip(),
        lines(POINTS).replace("\n", "\r\n"),
        lines(POINTS).replace("\n", "\r 45%|####  |\r"),
        lines(POINTS).replace("reward ", "\x1b[1mreward\x1b[0m \x1b[32m"),
    ],
)
def test_printed_lines(work, output):
    print_in(work, output)
    assert Logged(work, format="text", pattern=PATTERN).points() == POINTS


def test_thousands_have_commas_but_a_decimal_comma_is_refused(work):
    run = Logged(work, format="text", pattern=PATTERN)
    print_in(work, "step 1,000 reward -1,234.5\n")
    assert run.points() == [(1000, -1234.5)]
    print_in(work, "step 1000 reward 0,125\n")
    with pytest.raises(MetricsError, match="'0,125', which is no number"):
        run.points()


def test_a_pattern_that_cuts_a_number_at_its_comma_is_refused(work):
    print_in(work, "step=100,000, return=[6.],\n")
    with pytest.raises(MetricsError, match="has more digits after '100'"):
        Logged(work, format="text", pattern=r"step=(?P<step>\d+).*n=(?P<return>\S+)").points()
    run = Logged(work, format="text", pattern=r"step=(?P<step>\S+).*n=(?P<return>\S+)")
    assert run.points() == [(100_000, 6)]
    print_in(work, "100,250\n")
    assert Logged(work, format="text", pattern=r"(?P<step>\d+),(?P<return>\d+)").points() == [
        (100, 250)
    ]


def test_a_row_over_several_lines_keeps_its_own_step(work):
    """The first table has no return, since no episode has ended."""
    print_in(work, "| total_timesteps | 50 |\n" + "".join(TABLE.format(*row) for row in POINTS))
    patterns = [r"ep_rew_mean +\| (?P<return>\S+)", r"total_timesteps \| (?P<step>\d+)"]
    assert Logged(work, format="text", pattern=patterns).points() == POINTS


def test_other_groups_are_extra_metrics_and_labels(work):
    output = "train 1: 5 loss 0.5\neval 1: 9\ntrain 2: 6 loss 0.25\neval 2: 8\n"
    pattern = r"(?P<mode>\w+) (?P<step>\d+): (?P<return>\S+)( loss (?P<loss>\S+))?"
    run = Logged(work, format="text", path="out.txt", pattern=pattern, where={"mode": "train"})
    assert run.append(output).points() == [(1, 5), (2, 6)]
    assert list(run.extra("loss").values) == [0.5, 0.25]


def test_only_the_attempts_since_the_last_clean_start_count(work):
    run = Logged(work, format="text", pattern=PATTERN)
    print_in(work, lines(rising(10, 90, plus=1000)))
    print_in(work, lines(rising(10, 50, plus=500)) + "step 60 reward 5", False)
    run.resume()
    print_in(work, lines(rising(40, 70)), False, True)
    assert run.points() == rising(10, 30, plus=500) + rising(40, 70)
    assert run.step() == 70
    assert not list(work.parent.glob("work.earlier"))


def test_a_pattern_that_matches_nothing_is_named(work):
    print_in(work, "step 1\n")
    with pytest.raises(MetricsError, match=r"no line that the trainer printed matches 'rew "):
        Logged(work, format="text", pattern=[r"step (?P<step>\d+)", "rew (?P<return>.*)"]).points()


def test_a_pattern_that_takes_too_long_is_stopped(work, monkeypatch):
    monkeypatch.setattr(text, "MOST_SECONDS", 0.05)
    print_in(work, "fine\n" + "a" * 60 + "!\n")
    run = Logged(work, format="text", pattern=r"^(a|aa)+$(?P<step>)(?P<return>)")
    with pytest.raises(MetricsError, match=r"takes too long, by line 2 of .*attempt-1.log"):
        run.points()
    assert run.step() == 0


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"format": "text"}, "needs a group called 'step'"),
        ({"format": "text", "pattern": "(?P<step>.)"}, "needs a group called 'return'"),
        ({"format": "text", "pattern": PATTERN, "also": "loss"}, "group called 'loss'"),
        ({"format": "text", "pattern": "(?P<step>"}, "no regular expression"),
        ({"pattern": PATTERN}, "only for `format: text`"),
    ],
)
def test_wrong_patterns_are_refused_before_training(work, settings, problem):
    with pytest.raises(ValidationError, match=problem):
        Logged(work, **settings)


PICKLED = [{"py/object": "numpy.float64", "dtype": "float64", "value": v} for v in VALUES]
ROWS = [{"step": step, "eval": {"reward": value}} for step, value in POINTS]
DOCUMENTS = {
    "lists": ({"steps": STEPS, "returns": VALUES, "lr": 0.1, "net": [8]}, "returns", "steps"),
    "PyMARL": (
        {"loss": [1], "loss_T": [250], "return_mean": PICKLED, "return_mean_T": STEPS},
        "return_mean",
        "step",
    ),
    "Sacred": ({"ret.urn": {"steps": STEPS, "values": VALUES}}, "ret.urn", "step"),
    "rows": (ROWS, "eval.reward", "step"),
    "history": ({"log": [*ROWS, {"step": 300, "time": 1}]}, "log.eval.reward", "log.step"),
    "episodes": ({"step": STEPS, "r": [[v - 1, v + 1] for v in VALUES]}, "r.mean", "step"),
    "pairs": (POINTS, "1", "0"),
}


@pytest.mark.parametrize(("document", "name", "step"), DOCUMENTS.values(), ids=DOCUMENTS)
def test_json_documents(work, document, name, step):
    run = Logged(work, name, format="json", step=step)
    assert run.append("\ufeff" + json.dumps(document, indent=1)).points() == POINTS


def test_lists_of_unequal_length_are_not_paired(work):
    run = Logged(work, format="json").append(json.dumps({"step": [1, 2], "return": [5, 6, 7]}))
    with pytest.raises(MetricsError, match="'return' has 3 values, but 'step' has 2"):
        run.points()


@pytest.mark.parametrize("content", ['{"step": [1', "[" * 100_000])
def test_a_damaged_document_is_an_error_but_stops_no_live_run(work, content):
    run = Logged(work, format="json").append(content)
    assert run.step() == 0
    with pytest.raises(MetricsError, match=r"metrics\.json cannot be read"):
        run.points()


def test_a_huge_document_is_refused_unread(work, monkeypatch):
    monkeypatch.setattr(document_log, "LARGEST_FILE", 10)
    with pytest.raises(MetricsError, match="the limit"):
        Logged(work, format="json").append(json.dumps(ROWS)).points()


@pytest.mark.parametrize(
    ("array", "settings"),
    [
        (VALUES, {"step": "count", "scale": 100}),
        ([[value] for value in VALUES], {"step": "count", "scale": 100}),
        ([[v - 1, v + 1] for v in VALUES], {"step": "count", "scale": 100, "return": "mean"}),
        (POINTS, {"step": "0", "return": "1"}),
    ],
)
def test_arrays(work, array, settings):
    np.save(work / "TD3_Hopper_0.npy", np.array(array, dtype=np.float32))
    assert Logged(work, format="npy", **settings).points() == POINTS


def test_a_list_begins_at_step_0_and_is_followed_as_it_grows(work):
    run = Logged(work, format="npy", scale=10)
    np.save(work / "a.npy", np.arange(1000.0))
    assert run.step() == 9990
    run.resume()
    np.save(work / "a.npy", np.arange(1200.0))
    assert run.step() == 11990
    assert run.points() == [(10 * n, n) for n in range(1200)]
    assert not run.curve().notes


def test_rows_of_an_array_are_never_averaged_unasked_nor_unpickled(work):
    np.save(work / "a.npy", POINTS)
    with pytest.raises(MetricsError, match="The names found: 0, 1, index, mean"):
        Logged(work, format="npy").points()
    np.save(work / "a.npy", np.array([{"return": 1}]))
    with pytest.raises(MetricsError, match="no plain arrays"):
        Logged(work, format="npy").points()


def write(name, content):
    return lambda work: Logged(work).append(content, name)


LOGS = {
    "line": lambda work: print_in(
        work, "".join(f"global_step={s}, episodic_return=[{v}]\nSPS: 9\n" for s, v in POINTS)
    ),
    "table": lambda work: print_in(work, "".join(TABLE.format(*row) for row in POINTS)),
    "Spinning Up": lambda work: print_in(
        work,
        "".join(
            f"| AverageEpRet | {v} |\n| StdEpRet | 0 |\n| TotalEnvInteracts | {s} |\n"
            for s, v in POINTS
        ),
    ),
    "tqdm": lambda work: print_in(
        work, "".join(f"\r 9%|#| {s}/300 [00:01<00:02, reward={v}]" for s, v in POINTS)
    ),
    "checkpoints": lambda work: [
        write(f"out/{folder}/state.json", json.dumps({"log": ROWS[:count]}))(work)
        for folder, count in [("checkpoint-1", 1), (".", 3)]
    ],
    "tensorboard": write(
        "runs/17/events.out.tfevents.1",
        events(*((s, s, tag, v) for s, v in POINTS for tag in ["a/loss", "a/episodic_return"])),
    ),
    "csv": write(
        "PPO_3/progress.csv",
        "reward std,total steps,mean reward\n" + "".join(f"0,{s},{v}\n" for s, v in POINTS),
    ),
    "jsonl": write("seed0.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS)),
    "json": write("sacred/1/info.json", json.dumps(DOCUMENTS["PyMARL"][0])),
    "npz": lambda work: np.savez(work / "log.npz", frames=STEPS, scores=VALUES),
    "evaluations": lambda work: Logged(work, format="evaluations").log(POINTS),
}


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_the_advised_block_reads_the_curve(work, log):
    (work / "args.json").write_text('{"lr": 0.1, "hidden": [64, 64]}')
    log(work)
    block = YAML(typ="safe").load(what_was_logged(work).splitlines()[-1])
    assert Logged(work, **block["metrics"]).points() == POINTS


def test_settings_data_and_secrets_stay_out_of_the_advice(work):
    np.save(work / "obs_mean.npy", np.zeros(17))
    print_in(work, "key zq81hunter 5 reward_scale=1.0 total_steps=1000\n")
    assert what_was_logged(work) == "  text in its output: reward_scale, total_steps"


def test_without_a_likely_return_the_names_are_listed_but_nothing_is_advised(work):
    assert what_was_logged(work) == ""
    (work / "log.csv").write_text("step,height\n1,2\n")
    assert what_was_logged(work) == "  csv in log.csv: height, step"
