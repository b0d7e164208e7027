"""examples/actor_learner, run as its README says. A benchmark shows that it learns."""

import json
import re
import shutil

import psutil
import pytest

from harness import REPOSITORY, StudyFolder, alive, kill, wait_until
from rlgrid.runner.nodes.cluster import free_ports

EXAMPLE = "examples/actor_learner"
SECONDS = 1200  # only keeps a failure from hanging
GATE = """
        import os, time
        while step >= {} and not os.path.exists(os.environ["RLGRID_ROOT"] + "/go"):
            time.sleep(0.05)
"""


def start(study, *settings, flags=(), gate=None, **environ):
    """Past the step `gate`, the evaluator waits for it to open, and so in turn do all others."""
    shutil.copytree(REPOSITORY / EXAMPLE, study.root / EXAMPLE)
    if gate:
        evaluator = study.root / EXAMPLE / "evaluator.py"
        head, loop, tail = evaluator.read_text().partition("    while step < settings.steps:\n")
        assert loop
        evaluator.write_text(head + loop + GATE.format(gate) + tail)
    config = ["--configfile", f"{EXAMPLE}/study.yaml", "--config", "name=al", "seeds=1", *settings]
    return study.start(*flags, *config, GLOO_SOCKET_IFNAME="lo", **environ)


def log(study, process=None, attempt=1):
    """The first learner's, unless another process is named."""
    name = ".".join(filter(None, [f"attempt-{attempt}", process, "log"]))
    return "".join(path.read_text() for path in study.root.glob(f"results/runs/*/*/*/logs/{name}"))


def states(text):
    """A learner's digest of its weights and optimizer, by step."""
    rows = [line.split() for line in text.splitlines() if line.startswith("step ")]
    return {int(step.rstrip(":")): digest for _, step, _, digest in rows}


def assert_learners_stayed_equal(study):
    first = states(log(study))
    assert first == states(log(study, "learner-1"))
    assert len(set(first.values())) == len(first) > 1


def assert_finished(study, steps):
    (row,) = study.table(study="al")
    assert int(row["steps"]) == max(states(log(study, attempt="*"))) >= steps


def processes(study):
    """By role and rank."""
    found = {}
    for process in psutil.process_iter(["environ", "cwd"]):
        environ, cwd = process.info["environ"] or {}, process.info["cwd"] or ""
        if "RLGRID_ROLE" in environ and cwd.startswith(str(study.root)):
            found[environ["RLGRID_ROLE"], int(environ["RLGRID_RANK"])] = process
    return found


@pytest.mark.slow
def test_a_short_run_prefills_learns_and_scores_its_last_policy(study):
    start(study, "steps=4000").finish()

    assert "prefilling with a random policy" in log(study, "actor-*")
    learned = states(log(study))
    assert list(learned) == [2048, 2560, 3072, 3584, 4096]
    assert len(set(learned.values())) == 5
    assert [int(row["step"]) for row in study.table("curves.csv", "al")] == [2048, 4096]
    assert not processes(study)


@pytest.mark.slow
def test_it_goes_on_from_its_checkpoint_after_its_actors_are_killed(study):
    driver = start(study, "steps=16000", "params={eval_every: 2000, eval_episodes: 1}", gate=6000)
    wait_until(lambda: log(study, "evaluator-0").count("return") >= 3, SECONDS)
    crew = processes(study)
    kill(crew["actor", 0], crew["actor", 1])  # One alone would finish so short a run.
    study.open_gate()

    assert re.search("actor [01] was killed", driver.finish(seconds=SECONDS))
    assert not any(alive(process.pid) for process in crew.values())
    before, after = states(log(study)), states(log(study, attempt=2))
    step = min(after)
    assert step >= 4000
    assert after[step] == before[step]
    assert f"going on from step {step}" in log(study, "actor-1", attempt=2)
    assert [int(row["step"]) // 2000 for row in study.table("curves.csv", "al")] == [*range(1, 9)]
    assert_finished(study, 16_000)


@pytest.mark.slow
def test_two_learners_on_two_slurm_nodes_stay_equal(study, slurm):
    flags = ["--profile", "profiles/slurm", "--retries", "0"]
    driver = start(study, "use=two-nodes", "steps=4000", flags=flags)
    crew = wait_until(lambda: len(found := processes(study)) == 8 and found, SECONDS)
    nodes = {who: process.environ()["SLURMD_NODENAME"] for who, process in crew.items()}
    assert [nodes["learner", rank] for rank in range(2)] == ["n1", "n2"]
    assert [nodes["actor", rank] for rank in range(4)] == ["n1", "n2", "n1", "n2"]

    driver.finish(seconds=SECONDS)
    assert_learners_stayed_equal(study)
    assert_finished(study, 4000)


@pytest.mark.slow
def test_under_tf_config_the_machines_share_no_files(study, tmp_path, request):
    worker = StudyFolder(tmp_path / "worker")
    request.addfinalizer(worker.close)
    chief_port, worker_port = free_ports(2)
    cluster = {"chief": [f"127.0.0.1:{chief_port}"], "worker": [f"127.0.0.1:{worker_port}"]}
    calls = [
        start(
            machine,
            "steps=4000",
            "params={learners: 2, inference: 1}",
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": task, "index": 0}}),
        )
        for machine, task in [(study, "chief"), (worker, "worker")]
    ]
    for call in calls:
        call.finish(seconds=SECONDS)

    assert_learners_stayed_equal(study)
    assert "prefilling" in log(worker, "actor-*")
    assert "serving the weights" in log(worker, "inference-0")
    assert not log(study, "actor-*")
    assert not list(worker.root.glob("results/runs/*/*/*/work/*"))
    assert [row["steps"] for row in study.table(study="al")] == ["4096"]


def test_a_wrong_param_is_named_and_not_retried(study):
    output = start(study, "params={segments_per_update: 3, learners: 2}").finish(code=1)
    assert "segments_per_update must be a multiple of learners" in output
    assert not log(study, "*", attempt=2)
