"""Publishing through the real `snakemake`: what is done again, and where its jobs run."""

import json
import signal

import pytest

from harness import TOY, alive, wait_until

PLAYER = """
import json, os, sys, time
from pathlib import Path
from scoring import RETURN

job, root, episodes, output = sys.argv[1:]
events = Path(os.environ.get("TOY_EVENTS", f"{root}/events.jsonl"))
with events.open("a") as file:
    where = os.getenv("SLURM_JOB_ID") or os.getenv("AWS_BATCH_JOB_ID")
    print(json.dumps({"event": job, "job": where, "pid": os.getpid()}), file=file)
while (events.parent / "hold").exists():
    time.sleep(0.05)
if job == "evaluate":
    Path(output).write_text(json.dumps({"returns": [RETURN] * int(episodes)}))
elif not (events.parent / "no-renderer").exists():
    Path(output).write_bytes(b"....ftypisom")
"""


def write(study, **settings):
    (study.root / "play.py").write_text(PLAYER)
    (study.root / "scoring.py").write_text("RETURN = 7")
    command = "python -S -B {root}/play.py JOB {root} {episodes} {output}"
    jobs = {job: command.replace("JOB", job) for job in ("evaluate", "video")}
    study.write(trainers={"toy": TOY | jobs | {"files": "checkpoint"}}, **settings)


def repository(study):
    return study.root / "results/publish/toy/toy-m-A"


def test_each_call_does_only_what_it_must(study):
    def publish():
        before = [len(study.events(job)) for job in ("evaluate", "video")]
        output = study.snakemake("publish_all")
        after = [len(study.events(job)) for job in ("evaluate", "video")]
        return output, (after[0] - before[0], after[1] - before[1])

    write(study, seeds=2)
    card = repository(study) / "README.md"
    (study.root / "no-renderer").touch()
    output, played = publish()
    assert played == (2, 1)
    assert "gets no video" in output
    assert "mean reward 7.00" in output
    assert "replay.mp4" not in card.read_text()

    (study.root / "no-renderer").unlink()
    assert publish()[1] == (0, 1)
    assert (repository(study) / "replay.mp4").exists()

    for video in list(study.root.glob("results/**/replay.mp4")):
        video.unlink()
    assert publish()[1] == (0, 1)
    assert (repository(study) / "replay.mp4").exists()

    written = card.stat().st_mtime_ns
    (study.root / "scoring.py").write_text("RETURN = 7  # a comment")
    (study.root / "plots.py").write_text("print('nothing names this script')")
    assert publish()[1] == (0, 0)
    assert card.stat().st_mtime_ns == written

    (study.root / "scoring.py").write_text("RETURN = 9")
    assert publish()[1] == (2, 1)
    assert "9.00" in card.read_text()

    study.rlgrid("reset", "A/m/1")
    study.snakemake()
    assert publish()[1] == (1, 1)


def test_a_failed_call_leaves_the_earlier_repository_whole(study):
    def files():
        return {path.name: path.read_bytes() for path in repository(study).iterdir()}

    write(study, publish={"video": False})
    study.snakemake("publish_all")
    earlier = files()

    (study.root / "scoring.py").write_text("raise RuntimeError")  # so the evaluation fails
    assert "keeps its earlier repository" in study.snakemake("publish_all", code=1)
    assert files() == earlier

    (study.root / "scoring.py").write_text("RETURN = float('nan')")  # so the card's own job fails
    for _ in range(2):
        assert "no seed has a finite score" in study.snakemake("publish_all", code=1)
        assert files() == earlier

    write(study, publish={"video": False, "repo": "renamed"})
    (study.root / "scoring.py").write_text("raise RuntimeError")
    study.snakemake("publish_all", code=1)
    assert files() == earlier

    (study.root / "scoring.py").write_text("RETURN = 7")
    assert "Removed results/publish/toy/toy-m-A" in study.snakemake("publish_all")
    assert not repository(study).exists()


@pytest.mark.slow
def test_an_evaluation_that_another_study_has_just_made_is_taken(study):
    write(study, publish={"video": False})
    study.snakemake()
    models = {"m": {}, "slow": {"params": {"gate": 5}}}
    write(study, file="other.yaml", name="other", models=models, publish={"video": False})
    other = study.start("publish_all", "--configfile", "other.yaml", "--cores", "1")
    study.wait_for("start", 2)  # which keeps the only core from the evaluation
    assert study.events("evaluate") == []
    study.snakemake("publish_all")
    study.open_gate()
    other.finish()
    assert len(study.events("evaluate")) == 2


def test_ctrl_c_ends_an_evaluation_and_builds_nothing(study):
    write(study)
    (study.root / "hold").touch()
    call = study.start("publish_all")
    (event,) = study.wait_for("evaluate")
    call.signal_group(signal.SIGINT)
    assert "Stopped" in call.finish(code=1)
    assert not repository(study).exists()
    assert not alive(event["pid"])


@pytest.mark.parametrize(("rig", "profile"), [("slurm", "slurm"), ("batch", "aws-batch")])
@pytest.mark.slow
def test_an_evaluation_is_sent_and_adopted_like_a_training(study, request, rig, profile):
    write(study)
    request.getfixturevalue(rig)
    study.commit("play.py", "scoring.py")
    (study.root / "hold").touch()
    driver = study.start("publish_all", "--profile", f"profiles/{profile}")
    study.wait_for("evaluate")
    record = next(study.root.glob("results/evaluations/*/*/*/*/job.json"))
    job = wait_until(lambda: json.loads(record.read_text())["id"])
    driver.kill_tree()

    driver = study.start("--rerun-incomplete")
    wait_until(lambda: "Study toy" in driver.output)
    (study.root / "hold").unlink()
    driver.finish()
    assert [event["job"] for event in study.events("evaluate")] == [job]
    assert study.events("video")[0]["job"] not in (None, job)
    assert "7.00" in (repository(study) / "README.md").read_text()
    assert (repository(study) / "replay.mp4").read_bytes() == b"....ftypisom"
