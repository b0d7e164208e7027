"""`rlgrid stop`, `retry` and `logs` on this machine."""

import shutil
from contextlib import nullcontext

import pytest

from harness import TOY, TOY_CURVE, wait_until
from rlgrid.cli import parser
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.study import load_study

GATED = {"params": {"gate": 7}}


def starts(study, model):
    return [start["step"] for start in study.events("start") if f"/{model}/" in start["run"]]


def test_stopped_and_failed_runs_wait_for_retry_and_reach_the_tables(study):
    (study.root / "buggy.py").write_text("raise SystemExit('a bug')")
    buggy = {"command": TOY["command"].replace("toy_trainer", "buggy")}
    study.write(
        models={"bad": {"trainer": "buggy"}, "a": GATED, "b": GATED, "late": {}},
        trainers={"toy": TOY, "buggy": buggy},
    )
    driver = study.start("--cores", "2", "--retries", "0")
    study.wait_for_step(7, runs=2)
    follower = study.start("logs", "A/a/0", "-f", program="rlgrid")

    assert "Stopped A late seed 0." in study.rlgrid("stop", "A/late/0")  # it waits for a core
    assert "Stopped A a seed 0." in study.rlgrid("stop", "A/a/0")
    assert [saved["step"] for saved in study.events("saved")] == [7]
    assert "stopped by `rlgrid stop`" in follower.finish()
    assert study.states() == ["failed", "interrupted", "running", "pending"]
    assert "is running, not failed" in study.rlgrid("retry", "A/b/0", code=1)

    assert "taken back" in study.rlgrid("retry", "A/bad/0")
    wait_until(lambda: driver.output.count("a bug") == 2)
    shutil.copy(study.root / "toy_trainer.py", study.root / "buggy.py")
    assert (starts(study, "a"), starts(study, "late")) == ([0], [])  # though a core was free
    assert "and 2 more" in study.rlgrid("retry", "*")
    study.open_gate()

    output = driver.finish()
    assert "will not go on in this call" in output
    assert output.count("taking back") == 2
    assert "Cannot restore" not in output
    assert starts(study, "a") == [0, 7]
    assert study.scores() == [10] * 4


def test_a_call_ends_with_its_report_when_only_stopped_runs_are_left(study):
    study.write(models={"m": GATED, "quick": {}})
    driver = study.start()
    study.wait_for_step(7, runs=2)
    study.rlgrid("stop", "A/m/0")
    driver.finish(code=1)
    assert [row["state"] for row in study.table()] == ["interrupted", "finished"]
    assert "Type `snakemake`" in study.rlgrid("retry", "A/m/0", code=1)


def test_the_study_stops_with_or_without_its_driver_whatever_was_edited(study):
    study.write(seeds=2, **GATED)
    driver = study.start("--cores", "1")
    study.wait_for_step(7)
    study.write(seeds=2, steps=11)
    assert "driver has ended" in study.rlgrid("stop")
    assert "--rerun-incomplete` carries on" in driver.finish(code=1)
    assert len(study.events("saved")) == len(study.events("start")) == 1

    study.write(seeds=1, **GATED)
    driver = study.start()
    study.wait_for("start", 2)
    driver.process.kill()
    study.write(seeds=1, steps=11)
    assert "Stopped A m seed 0." in study.rlgrid("stop")
    assert len(study.events("saved")) == 2
    assert "Nothing is running" in study.rlgrid("stop")

    study.write(seeds=1, **GATED)
    study.open_gate()
    study.snakemake()
    assert study.curve() == TOY_CURVE


def test_following_goes_from_before_the_start_across_attempts(study):
    study.write(models={"first": GATED, "m": {"params": {"crash_at": 3, "crashes": 2}}})
    driver = study.start("--cores", "1")
    study.wait_for_step(7)
    follower = study.start("logs", "-f", "A/m/0", program="rlgrid")
    wait_until(lambda: "is pending, and has no output yet" in follower.output)
    study.open_gate()
    driver.finish()

    assert follower.process.wait(60) == 0
    assert follower.output.count("\nRuntimeError: the toy broke") == 2
    assert "attempt-3.log" in follower.output
    assert "score 10" in follower.output.splitlines()[-1]


@pytest.fixture
def rlgrid(study, monkeypatch, capfdbinary):
    """The command within this process, beside a run with roles that has failed twice."""
    roles = {
        "actor": {"command": "act", "count": 2, "service": True},
        "learner": {"command": TOY["command"]},
    }
    study.write(trainers={"toy": {"roles": roles}}, seeds=2)
    monkeypatch.chdir(study.root)
    run = load_study(study.root / "config.yaml").runs[0]
    folder = RunFolder(study.root, run.id)
    folder.write_run(run)
    folder.logs.mkdir()
    failure = {"outcome": "failed", "error": "it broke", "culprit": "actor-0"}
    folder.write_attempts([Attempt(number, "", "", {}, **failure) for number in (1, 2)])
    folder.log(1).write_bytes(b"old\n")
    folder.log(2).write_bytes(b"[red]\xff\r50%")
    folder.log(2, "actor-0").write_bytes(b"culprit\n")
    folder.log(2, "actor-1").write_bytes(b"other\n")

    def call(*arguments, code=0):
        monkeypatch.setattr("sys.argv", ["rlgrid", *arguments])
        with pytest.raises(SystemExit, match=f"^{code}$") if code else nullcontext():
            parser.main()
        out, err = capfdbinary.readouterr()
        return out, err.decode()

    return call


def test_logs_are_printed_byte_for_byte_with_the_culprit_last(rlgrid):
    out, said = rlgrid("logs", "A/m/0", "-f")
    assert out == b"other\n[red]\xff\r50%culprit\n"
    assert said.count("Attempt 2 of 2") == 3
    assert said.endswith("failed: it broke.\n")
    assert rlgrid("logs", "A/m/0", "--attempt", "1")[0] == b"old\n"
    assert rlgrid("logs", "A/m/0", "--process", "learner-0")[0] == b"[red]\xff\r50%"
    assert "is pending" in rlgrid("logs", "A/m/1", "-f")[1]


def test_logs_say_why_a_job_made_no_attempt(rlgrid, study):
    folder = RunFolder(study.root, load_study(study.root / "config.yaml").runs[1].id)
    folder.logs.mkdir(parents=True)
    folder.runner_log.write_text("no GPU is visible\n")
    assert "could not start: no GPU is visible" in rlgrid("logs", "A/m/1")[1]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("logs A/m/0 --attempt 3", "has no attempt 3"),
        ("logs A/m/0 --process actor1", "Did you mean 'actor-1'?"),
        ("logs A/m/*", "Name one"),
        ("stop A/m/0 A/n/1", "Did you mean"),
        ("retry A/m/1", "is pending, not failed or stopped"),
        ("retry A/m/0 --config seeds=3", "`snakemake --config seeds=3`"),
    ],
)
def test_mistakes_are_named_and_stop_nothing(rlgrid, study, arguments, error):
    assert error in rlgrid(*arguments.split(), code=1)[1]
    assert not list(study.root.glob("results/.locks/.stops/*"))
