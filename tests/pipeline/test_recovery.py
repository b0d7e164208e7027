"""Whatever dies, `snakemake --rerun-incomplete` alone carries on."""

import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from harness import BIN, TOY, TOY_CURVE, alive, kill, wait_until


@pytest.mark.parametrize(
    ("how", "resumes_at"),
    [("kill all", 5), ("kill group", 5), ("ctrl-c", 7), ("hang up", 7), ("terminate driver", 7)],
)
def test_the_interrupted_call_is_repeated_and_goes_on(study, how, resumes_at):
    study.write("other.yaml", params={"gate": 7, "children": "yes"}, stop_timeout="2s")
    driver = study.start("--configfile", "other.yaml", "--config", "name=trial")
    study.wait_for_step(7)
    {
        "kill all": driver.kill_tree,
        "kill group": lambda: driver.signal_group(signal.SIGKILL),
        "ctrl-c": lambda: driver.signal_group(signal.SIGINT),
        "hang up": lambda: driver.signal_group(signal.SIGHUP),
        "terminate driver": driver.process.terminate,
    }[how]()
    assert driver.process.wait(120) != 0
    (first,) = study.events("start")
    wait_until(lambda: not any(map(alive, [first["pid"], *first["children"]])))
    wait_until(lambda: study.status("--configfile", "other.yaml")[0]["state"] == "interrupted")
    study.open_gate()

    output = study.snakemake("--rerun-incomplete")
    assert "interrupted call: snakemake --configfile other.yaml --config name=trial" in output
    assert "Traceback" not in driver.output
    assert [start["step"] for start in study.events("start")] == [0, resumes_at]
    curve = [(int(row["step"]), float(row["return"])) for row in study.table("curves.csv", "trial")]
    assert curve == TOY_CURVE
    assert not any(map(alive, study.events("start")[1]["children"]))


def test_orphans_are_kept_or_waited_for_and_a_second_driver_is_refused(study):
    study.write(models={"quick": {"params": {"pause": 0.2}}, "slow": {"params": {"gate": 7}}})
    driver = study.start("--cores", "2")
    study.wait_for("start", 2)
    driver.process.kill()
    study.wait_for("end")

    again = study.start("--rerun-incomplete")
    wait_until(lambda: "Training" in again.output)
    refusal = study.snakemake(code=1)
    assert f"already has a driver: process {again.process.pid} on" in refusal
    study.snakemake("report")
    assert [row["state"] for row in study.table()] == ["finished", "running"]
    study.open_gate()
    again.finish()
    assert (len(study.events("start")), study.scores()) == (2, [10, 10])


@pytest.mark.parametrize("with_watchdog", [False, True])
def test_no_process_outlives_a_killed_runner(study, with_watchdog):
    study.write(params={"gate": 7, "children": "yes"}, stop_timeout="1s")
    driver = study.start()
    study.wait_for_step(7)
    (first,) = study.events("start")
    runner = psutil.Process(first["pid"]).parent()
    words = {"watchdog", psutil.Process(first["pid"]).environ()["RLGRID_ATTEMPT"]}
    everyone = psutil.process_iter(["cmdline"])
    watchdogs = [process for process in everyone if words <= set(process.info["cmdline"] or [])]
    assert len(watchdogs) == 1
    kill(runner, *watchdogs * with_watchdog)

    study.wait_for("start", 2)
    assert not any(map(alive, [first["pid"], *first["children"]]))
    study.open_gate()
    driver.finish()
    assert study.curve() == TOY_CURVE
    assert not study.events("second writer")


@pytest.mark.skipif(sys.platform != "linux", reason="only there are runners forked")
def test_ps_names_a_forked_runner_and_no_run_needs_the_fork_server(study):
    study.write(seeds=2, params={"gate": 7})
    driver = study.start("--cores", "1", "--retries", "0", "--printshellcmds")
    runner = psutil.Process(study.wait_for("start")[0]["pid"]).parent()
    shown, server = shlex.join(filter(None, runner.cmdline())), runner.parent()
    assert "rlgrid.runner.fork_server" in server.cmdline()
    kill(server)
    wait_until(lambda: not alive(server.pid))
    study.open_gate()
    assert f"exec {shown}\n" in driver.finish()
    assert (len(study.events("start")), len(study.scores())) == (2, 2)


def test_a_runner_that_lost_its_lock_to_another_node_stops_writing(study):
    study.write(params={"gate": 7})
    study.start()
    study.wait_for_step(7)
    (ticket,) = study.root.glob("results/.locks/*/*/*/1")
    ticket.with_name("2").write_text(json.dumps(json.loads(ticket.read_text()) | {"host": "node7"}))
    wait_until(lambda: not alive(study.events("start")[0]["pid"]))
    assert not study.events("saved")
    assert study.states() == ["running"]
    assert len(study.events("start")) == 1


@pytest.mark.parametrize(("resume", "starts"), [("continue", [0, 5]), ("restart", [0, 0])])
def test_a_crash_is_retried_and_gives_one_curve(study, resume, starts):
    metrics = {"return": "attempt"}
    study.write(
        params={"crash_at": 8, "crashes": 1},
        trainers={"toy": TOY | {"resume": resume, "metrics": metrics}},
    )
    study.snakemake()
    assert [start["step"] for start in study.events("start")] == starts
    assert study.curve() == [(step, 1 + (step > starts[1])) for step in range(1, 11)]
    assert (study.folders()[0] / "interrupted/attempt-1").exists() == (resume == "restart")


def test_one_failure_stops_nothing_else_and_is_all_that_the_next_call_tries(study):
    override = {"when": {"env": "B", "seed": 1}, "params": {"crash_at": 3, "crashes": 3}}
    study.write(envs=["A", "B", "C"], seeds=2, overrides=[override])
    output = study.snakemake(code=1)

    (failed,) = [run for run in study.status() if run["state"] == "failed"]
    assert failed["attempts"] == 3
    assert "RuntimeError: the toy broke on B" in output
    assert failed["log"] in output
    assert "the toy broke on B" in (study.root / failed["log"]).read_text()
    assert sorted(row["state"] for row in study.table()) == ["failed"] + ["finished"] * 5
    assert "the toy broke on B" in (study.root / "results/reports/toy/index.html").read_text()
    study.snakemake()
    assert len(study.events("start")) == 5 + 3 + 1


def test_a_silent_trainer_is_stopped_and_retried(study):
    study.write(params={"gate": 7}, stall_timeout="3s")
    driver = study.start("--retries", "50")
    study.wait_for("saved")
    study.open_gate()
    assert "no sign of life" in driver.finish()
    assert study.curve() == TOY_CURVE


@pytest.mark.parametrize("on_term", ["exit0", "ignore"])
def test_a_run_that_was_told_to_stop_is_not_finished(study, on_term):
    study.write(steps=100, params={"gate": 99, "on_term": on_term}, stop_timeout="2s")
    driver = study.start()
    study.wait_for_step(99)
    driver.signal_group(signal.SIGINT)
    driver.finish(code=1)
    assert not alive(study.events("start")[0]["pid"])
    assert study.states() == ["interrupted"]


def test_a_run_that_falls_short_is_not_finished_unless_the_study_allows_it(study):
    settings = {"params": {"quit_at": 8}, "trainers": {"toy": TOY | {"resume": "restart"}}}
    study.write(**settings)
    assert "exited 0 at step 8 of 10" in study.snakemake(code=1)
    study.write(**settings, min_progress=0.8)
    study.snakemake()
    assert (len(study.events("start")), study.scores()) == (1, [8])


def test_a_live_run_is_scored_by_the_latest_call(study):
    settings = {
        "params": {"gate": 7, "quit_at": 8},
        "trainers": {"toy": TOY | {"resume": "restart"}},
    }
    study.write(**settings)
    driver = study.start()
    study.wait_for_step(7)
    driver.process.kill()
    study.write(**settings, min_progress=0.8)
    again = study.start("--rerun-incomplete")
    wait_until(lambda: "Training" in again.output)
    study.open_gate()
    again.finish()
    assert (len(study.events("start")), study.scores()) == (1, [8])


def test_a_run_that_can_no_longer_start_is_not_retried_for_ever(study):
    (study.root / "old").write_text("before")
    trainers = {"toy": TOY | {"environ": {"TOY": "{parent}"}}}
    study.write(params={"gate": 7}, init_from={"path": "old"}, trainers=trainers)
    driver = study.start()
    study.wait_for_step(7)
    (study.root / "old").write_text("after")
    psutil.Process(study.events("start")[0]["pid"]).parent().terminate()
    assert driver.finish(code=1).count("has changed since") == 3


def test_a_wrapper_that_hides_a_failure_leaves_the_run_to_be_tried_again(study):
    study.write(trainers={"toy": {"command": ["sh", "{root}/wrapper.sh"]}})
    (study.root / "wrapper.sh").write_text("true")
    output = study.snakemake("--retries", "0", code=1)
    assert "wrote nothing" in output
    (study.root / "wrapper.sh").write_text("""echo '{"step": 10, "return": 1}' > metrics.jsonl""")
    study.snakemake()


def test_a_hold_is_lifted_as_soon_as_a_slow_starter_gets_going(study):
    models = {f"bad{i}": {"params": {"crash_at": 0}} for i in range(8)}
    script = (
        'until [ -e "$0/go" ]; do sleep 0.1; done; echo \'{"step": 1}\' > metrics.jsonl; sleep 600'
    )
    command = [
        "sh",
        "-c",
        f'[ "$1" != slow ] || {{ {script}; }}; shift; exec "$@"',
        "{root}",
        "{model}",
    ]
    trainers = {"toy": {"command": command + TOY["command"].split()}}
    study.write(models={"slow": {}, **models, "late": {}}, trainers=trainers)
    driver = study.start("--cores", "2", "--retries", "0")
    wait_until(lambda: driver.output.count("the toy broke") == 8)
    assert study.states()[-1] == "pending"
    study.open_gate()
    study.wait_for("end")


def test_a_broken_trainer_does_not_burn_through_the_grid(study):
    study.write(envs=[f"E{i}" for i in range(50)], seeds=10, params={"crash_at": 0})
    assert "held back" in study.snakemake("--cores", "2", "--retries", "1", code=1)
    assert len(study.events("start")) < 25


def test_a_broken_model_is_held_back_alone(study):
    study.write(models={"bad": {"params": {"crash_at": 0}}, "good": {}}, seeds=14)
    study.snakemake("--cores", "2", "--retries", "0", code=1)
    states = [row["state"] for row in study.table()]
    assert states.count("finished") == 14
    assert 8 <= states.count("failed") < 14


FULL_DISK = """
mount -t tmpfs -o size=8m none results && mount -t tmpfs -o size=1m none .snakemake || exit 99
"$0" > first.log 2>&1 &
until grep -qs '"step": 7,' results/runs/*/*/*/work/metrics.jsonl; do sleep 0.1; done
cat /dev/zero > results/filler; cat /dev/zero > .snakemake/filler
touch go
wait $! && exit 98
rm results/filler .snakemake/filler
"$0" --rerun-incomplete && cp results/reports/toy/curves.csv .
"""


def test_a_full_disk_loses_nothing(study, require):
    can_mount = os.geteuid() == 0 and not subprocess.call(["unshare", "--mount", "true"])
    require(can_mount, "mounting a small disk needs root")
    study.write(steps=300, params={"gate": 7})
    for name in ("results", ".snakemake"):
        (study.root / name).mkdir()
    study.start(
        "--mount", "sh", "-c", FULL_DISK, BIN / "snakemake", program="/usr/bin/unshare"
    ).finish()

    first = (study.root / "first.log").read_text()
    assert f"The disk at {study.root}/results is full" in first
    assert "Errno" not in first
    assert "Traceback" not in first
    rows = [line.split(",") for line in (study.root / "curves.csv").read_text().splitlines()[1:]]
    assert [(int(row[3]), float(row[4])) for row in rows] == [(s, s) for s in range(1, 301)]
