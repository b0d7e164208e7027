"""Several study folders with one prefix in S3."""

import json
import shutil
import signal

import pytest

from batch_service import REGION
from harness import TOY, StudyFolder, alive, wait_until
from rlgrid.backends.batch import ownership, queue
from rlgrid.backends.batch.archives import DataArchive
from rlgrid.backends.batch.aws import Store
from rlgrid.backends.batch.copies import CopyChooser
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt, Job
from rlgrid.study import load_study

PROFILE = ("--profile", "profiles/aws-batch")
ID = "A/m/0-0"


@pytest.fixture
def other(tmp_path, batch):
    folder = StudyFolder(tmp_path / "other")
    events = dict(batch.container_environ)
    batch.fill_in(folder)
    batch.container_environ = events
    folder.commit("toy_trainer.py")
    yield folder
    folder.close()


@pytest.fixture
def place(batch_here, tmp_path):
    """Return a function that makes a study folder with one run, and its view of S3."""

    def make(name, commit=None, dirty=False):
        folder = RunFolder(tmp_path / name, ID)
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.settings.write_text("{}")
        store = Store(f"s3://{batch_here.bucket}", REGION)
        owner = ownership.become_owner(folder.root)
        return folder, CopyChooser(store, owner, {"commit": commit, "dirty": dirty})

    return make


def train(folder, copies, recipe, result=None):
    """Add an attempt and push it, as a job would."""
    mirror = copies.hand_over(folder, recipe)
    attempts = folder.read_attempts()
    token = f"{folder.root.name}-{len(attempts)}"
    folder.write_attempts([*attempts, Attempt(len(attempts) + 1, token, "", {})])
    if result:
        folder.result_json.write_text(result)
    mirror.hand_over()


def taken(folder, copies, recipe):
    copies.take_finished(folder, recipe)
    return folder.result_json.read_text() if folder.result_json.exists() else None


def test_studies_with_other_code_neither_take_nor_erase_each_others_runs(study, batch, other):
    trainer = other.root / "toy_trainer.py"
    trainer.write_text(trainer.read_text().replace("options.gain * step", "22.2 * step"))
    for folder in (study, other):
        folder.write()
    study.snakemake(*PROFILE)
    stored = set(batch.objects())
    other.snakemake(*PROFILE)
    assert study.folders()[0].name == other.folders()[0].name
    assert (study.scores(), other.scores()) == ([10], [222])

    other.rlgrid("reset", "A/m/0")
    assert {key for key in batch.objects() if "/sources/" not in key} == {
        key for key in stored if "/sources/" not in key
    }


def test_a_copied_folder_leaves_the_originals_job_alone(study, batch, other):
    study.write(params={"gate": 7}, checkpoint_every="1s")
    driver = study.start(*PROFILE)
    wait_until(lambda: [(r["state"], r["step"]) for r in study.status()] == [("running", 7)])
    driver.kill_tree()
    (original,) = batch.jobs
    shutil.rmtree(other.root)
    shutil.copytree(study.root, other.root, symlinks=True)

    assert "Nothing is running" in other.rlgrid("stop")
    batch.paused = True
    driver = other.start(*PROFILE, "--rerun-incomplete")
    wait_until(lambda: other.status()[0]["job"] == [*batch.jobs, 0][1])
    driver.signal_group(signal.SIGINT)
    driver.finish(code=1)
    other.rlgrid("reset", "A/m/0")
    assert [job["status"] for job in batch.jobs.values()] == ["RUNNING", "FAILED"]
    assert alive(study.events("start")[0]["pid"])

    study.open_gate()
    study.snakemake(*PROFILE, "--rerun-incomplete")
    assert (study.scores(), len(study.events("start"))) == ([10], 1)
    assert batch.jobs[original]["status"] == "SUCCEEDED"


def test_a_renamed_folder_owns_its_jobs_and_a_moved_one_finds_their_work(place, batch_here):
    folder, copies = place("first")
    train(folder, copies, "recipe", "111")
    job = Job("aws-batch", "id", folder.read_job().where)
    folder.result_json.unlink()  # as if the job had finished without its driver
    batch_here.jobs["id"] = {"jobId": "id", "status": "STARTING"}

    renamed = RunFolder(folder.root.rename(folder.root.with_name("renamed")), ID)
    moved = RunFolder(shutil.copytree(renamed.root, folder.root), ID)
    seen = queue.look({renamed: job, moved: job})
    assert (seen[renamed].state, seen[moved].state) == ("queued", "ended")
    queue.cancel({moved: job})
    assert "terminatejob" not in batch_here.calls
    queue.fetch(moved, job, ended=True)
    assert moved.result_json.read_text() == "111"

    stored = batch_here.objects()
    queue.forget(moved, job)
    assert batch_here.objects() == stored
    queue.forget(renamed, job)
    assert not batch_here.objects()


def test_a_clone_takes_only_what_has_finished_with_its_own_recipe(place):
    first = place("first")
    train(*first, "old")
    train(*first, "old")
    assert not taken(*place("early"), "old")
    train(*first, "old", "111")
    assert not taken(*place("edited"), "new")
    assert taken(*place("clone"), "old") == "111"


def test_a_run_that_went_on_with_other_code_goes_to_no_clone(place, batch_here):
    first = place("first")
    train(*first, "old")
    train(*first, "new", "111")
    assert sum(key.endswith("manifest.json") for key in batch_here.objects()) == 1
    assert not taken(*place("clone"), "old")
    assert not taken(*place("clone"), "new")


def test_a_deleted_run_does_not_come_back_under_other_code(place):
    folder, copies = place("first")
    train(folder, copies, "old", "111")
    shutil.rmtree(folder.path)
    folder, copies = place("first")
    assert not taken(folder, copies, "new")
    copies.hand_over(folder, "new")
    assert not folder.read_attempts()


def test_the_data_of_a_recipe_is_what_git_tracks_but_for_studies_and_docs(study, monkeypatch):
    monkeypatch.chdir(study.root)
    study.write(trainers={"toy": TOY})
    runs = load_study(study.root / "config.yaml", []).runs
    files = ["levels.npz", "notes.md", "config.yaml"]
    for name in files[:2]:
        (study.root / name).touch()
    study.commit("toy_trainer.py", *files)

    digests = [DataArchive(study.root, runs, [], ["config.yaml"]).digest]
    for name in files:
        (study.root / name).write_text("edited")
        digests.append(DataArchive(study.root, runs, [], ["config.yaml"]).digest)
    assert digests[0] != digests[1] == digests[2] == digests[3]


def test_what_the_first_release_stored_is_found_and_never_erased(place, batch_here):
    result = json.dumps({"commits": ["abc"]})
    texts = {"attempts.json": json.dumps([vars(Attempt(1, "t", "", {}))]), "result.json": result}
    files = {
        name: {"object": f"runs/{ID}/objects/{number}", "size": len(text), "mtime_ns": 1}
        for number, (name, text) in enumerate(texts.items())
    }
    manifest = {"holder": None, "files": files, "history": ["t"], "revision": 3}
    objects = {files[name]["object"]: text for name, text in texts.items()}
    for key, text in (objects | {f"runs/{ID}/manifest.json": json.dumps(manifest)}).items():
        batch_here.s3.put_object(Bucket=batch_here.bucket, Key=key, Body=text.encode())

    folder, _ = place("stored it")
    job = Job("aws-batch", "id", {"url": f"s3://{batch_here.bucket}", "region": REGION})
    assert queue.look({folder: job})[folder].state == "ended"  # it has no owner
    queue.fetch(folder, job, ended=True)
    assert folder.result_json.read_text() == result
    queue.forget(folder, job)

    assert taken(*place("clone", "abc"), "recipe") == result
    assert not taken(*place("edited clone", "abc", dirty=True), "recipe")
    assert not taken(*place("another study", "def"), "recipe")
    assert not taken(*place("without git"), "recipe")
