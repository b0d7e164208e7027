import json
import shutil
import signal
from contextlib import suppress

import pytest

from harness import TOY, TOY_CURVE, wait_until, weights

PROFILE = ("--profile", "profiles/aws-batch")


def mirrored(batch, name):
    """A file of the only run, as S3 has published it."""
    for key in batch.objects():
        if key.endswith("manifest.json") and (
            entry := json.loads(batch.read(key))["files"].get(name)
        ):
            with suppress(batch.s3.exceptions.NoSuchKey):
                return batch.read(f"studies/{entry['object']}").decode()
            return mirrored(batch, name)  # a push has replaced it meanwhile
    return ""


def test_an_unedited_profile_names_all_that_is_missing(study):
    study.write()
    output = study.snakemake(*PROFILE, code=1)
    for key in ("region", "job-queue", "job-role", "bucket", "container-image"):
        assert key in output
    assert not study.folders()


def test_jobs_get_their_resources_code_and_secrets_and_nothing_leaks(study, batch):
    secret = json.dumps({"TOY": "hunter2-token"})
    batch.client("secretsmanager").create_secret(Name=batch.bucket, SecretString=secret)
    profile = study.root / "profiles/aws-batch/config.yaml"
    profile.write_text(profile.read_text() + f"  aws_secret: \"'{batch.bucket}'\"\n")
    (study.root / ".env").write_text("hunter2-token")
    big = {"threads": 3, "mem": "8000MB", "gpus": 2, "runtime": "3h"}
    study.write(envs=["ALE/Pong-v5"], models={"big": {"resources": big}, "plain": {}})
    commit = study.commit("config.yaml")
    output = study.snakemake(*PROFILE)

    first, second = batch.definitions.values()
    asked = [
        {
            entry["type"]: entry["value"]
            for entry in job["containerProperties"]["resourceRequirements"]
        }
        for job in (first, second)
    ]
    assert asked == [{"VCPU": "3", "MEMORY": "8000", "GPU": "2"}, {"VCPU": "1", "MEMORY": "3584"}]
    assert 3 * 3600 <= next(iter(batch.jobs.values()))["timeout"]["attemptDurationSeconds"] < 14400
    assert "privileged" not in first["containerProperties"]
    assert first["containerProperties"]["linuxParameters"] == {"sharedMemorySize": 8000}
    assert sorted(batch.deregistered) == sorted(batch.definitions)
    assert [start["TOY"] for start in study.events("start")] == ["hunter2-token"] * 2
    stored = [batch.read(key).decode() for key in batch.objects()]
    logs = [log.read_text() for log in batch.folder.glob("*.log")]
    for text in [output, json.dumps(batch.definitions), *stored, *logs]:
        assert "hunter2" not in text
        assert "dummy-secret-key" not in text
    assert study.scores() == [10, 10]
    assert json.loads((study.folders()[0] / "result.json").read_text())["commits"] == [commit]

    shutil.rmtree(study.root / "results")  # as in a fresh clone
    first_folders = set(batch.objects())
    study.snakemake(*PROFILE)
    assert (len(batch.jobs), study.scores()) == (2, [10, 10])

    study.rlgrid("reset", "*/big/0")
    study.snakemake(*PROFILE)
    assert (len(batch.jobs), len(study.events("end"))) == (3, 3)
    assert first_folders < set(batch.objects())


def test_data_that_would_be_left_behind_is_refused(study, batch):
    (study.root / "levels.npz").touch()
    study.write(trainers={"toy": {"command": TOY["command"] + " --levels {root}/levels.npz"}})
    assert "git add levels.npz" in study.snakemake(*PROFILE, code=1)
    assert not batch.jobs


def test_a_killed_container_goes_on_from_its_checkpoint_and_keeps_its_log(study, batch):
    study.write(params={"gate": 7}, checkpoint_every="1s")
    driver = study.start(*PROFILE, "--retries", "0")
    wait_until(lambda: '"step": 7' in mirrored(batch, "work/metrics.jsonl"))
    wait_until(lambda: json.loads(mirrored(batch, "attempts.json"))[0]["pace"][-1][1] == 7)
    batch.kill_container(*batch.jobs)
    study.wait_for("start", 2)
    study.open_gate()

    assert "Host EC2" in driver.finish()
    assert [start["step"] for start in study.events("start")] == [0, 5]
    assert study.curve() == TOY_CURVE
    assert len(list(study.folders()[0].glob("logs/attempt-*.log"))) == 2


def test_a_dead_drivers_jobs_are_adopted_and_seen_from_this_machine(study, batch):
    study.write(seeds=2, params={"gate": 7}, checkpoint_every="1s")
    batch.paused = True
    driver = study.start(*PROFILE)
    wait_until(lambda: [run["job"] for run in study.status()] == list(batch.jobs) != [])
    driver.kill_tree()
    assert study.states() == ["queued"] * 2
    assert "Stop it first" in study.rlgrid("reset", "A/m/0", code=1)

    batch.resume()
    seen = [("running", 7, 7), ("running", 7, 8)]
    wait_until(lambda: [(r["state"], r["step"], r["return"]) for r in study.status()] == seen)
    again = study.start("--rerun-incomplete")
    newest_log = lambda: max(study.root.glob(".snakemake/log/*")).read_text()  # noqa: E731
    wait_until(lambda: "Training 2 on" in again.output and "Execute 2 jobs" in newest_log())
    again.process.terminate()  # as a reboot would: the jobs go on
    again.finish(code=1)
    study.open_gate()
    wait_until(lambda: all(container.poll() == 0 for container in batch.containers.values()))

    study.snakemake("report")
    assert study.scores() == [10, 11]
    study.snakemake("--rerun-incomplete")
    assert len(batch.jobs) == len(study.events("start")) == 2


def test_a_run_moves_between_this_machine_and_batch(study, batch):
    study.write(params={"gate": 7})
    for starts, profile in enumerate([(), PROFILE], start=1):
        driver = study.start(*profile)
        study.wait_for("start", starts)
        study.wait_for_step(7)
        wait_until(lambda: not batch.jobs or study.status()[0]["job"])
        driver.signal_group(signal.SIGINT)
        driver.finish(code=1)
    wait_until(lambda: study.states() == ["interrupted"])
    study.open_gate()
    study.snakemake()

    assert [start["step"] for start in study.events("start")] == [0, 7, 7]
    assert study.curve() == TOY_CURVE


def test_a_parent_trains_once_and_reaches_its_children(study, batch):
    script = 'test -z "$0" || cp "$0/checkpoint" inherited; exec "$@"'
    command = ["sh", "-c", script, "{parent}", *TOY["command"].split()]
    study.write(
        envs=["A", "B"],
        init_from={"env": "P", "steps": 20},
        trainers={"toy": {"command": command}},
    )
    study.snakemake(*PROFILE)

    assert study.events("start")[0]["run"].startswith("P/")
    assert len(batch.jobs) == 3
    inherited = study.root.glob("results/runs/*/m/*/work/inherited")
    assert [file.read_text() for file in inherited] == ["20", "20"]


@pytest.mark.slow
def test_a_run_outlasts_its_time_limit(study, batch):
    study.write(steps=700, params={"pause": 0.1}, resources={"runtime": "1min"})
    assert "time limit" in study.snakemake(*PROFILE, "--retries", "0")
    assert study.curve() == [(step, step) for step in range(1, 701)]


@pytest.mark.slow
def test_sb3_ends_with_the_same_weights_after_a_killed_container_and_a_dead_driver(study, batch):
    study.write_held_ppo(steps=40_000)
    study.snakemake()
    (folder,) = study.folders()
    undisturbed = weights(folder), study.curve()
    study.rlgrid("reset", str(folder))
    (study.root / "hold").touch()

    driver = study.start(*PROFILE)
    wait_until(
        lambda: json.loads(mirrored(batch, "work/rlgrid.json") or '{"step": 0}')["step"] > 2000
    )
    batch.kill_container(*batch.jobs)
    wait_until(lambda: study.status()[0]["job"] == [*batch.jobs, None][1] is not None)
    driver.kill_tree()
    (study.root / "hold").unlink()
    study.snakemake("--rerun-incomplete")

    assert len(batch.jobs) == 2
    assert "esum" in (folder / "logs/attempt-2.log").read_text()
    assert (weights(folder), study.curve()) == undisturbed
