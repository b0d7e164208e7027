"""The S3 copy of a run folder, with the real client."""

import pytest

from batch_service import REGION
from rlgrid.backends.batch import aws, manifest
from rlgrid.backends.batch.mirror import S3Mirror
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt


@pytest.fixture
def machines(batch_here, tmp_path):
    """Two machines with a mirror of the same run. The first holds the lease, and has pushed."""
    store = aws.Store(f"s3://{batch_here.bucket}", REGION)
    first, second = (S3Mirror(store, RunFolder(tmp_path / name, "A/m/0-0"), "c") for name in "12")
    first.folder.write_attempts([Attempt(1, "token", "", {})])
    first.folder.work.mkdir()
    for name in ("a", "b"):
        (first.folder.work / name).write_text("old")
    (first.folder.work / "latest").symlink_to("a")
    assert first.manifest.try_lease("first")
    first.push()
    return first, second


def work(mirror):
    return {path.name: path.read_text() for path in mirror.folder.work.iterdir()}


def test_a_push_that_breaks_off_publishes_nothing(machines, batch_here):
    first, second = machines
    uploads = []

    def break_off_the_second(**_):
        uploads.append(1)
        if len(uploads) > 1:
            raise ConnectionError

    for name in ("a", "b"):
        (first.folder.work / name).write_text("newer")
    stored = set(batch_here.objects())
    first.store.s3.meta.events.register("before-call.s3.PutObject", break_off_the_second)
    with pytest.raises(ConnectionError):
        first.push()

    second.pull()
    assert work(second) == {"a": "old", "b": "old", "latest": "old"}
    assert len(set(batch_here.objects()) - stored) == 1
    second.drop_unpublished()
    assert set(batch_here.objects()) == stored


def test_a_pull_follows_deletions(machines):
    first, second = machines
    second.pull()
    (first.folder.work / "b").unlink()
    first.push()
    second.pull()
    assert work(second) == {"a": "old", "latest": "old"}


def test_only_the_holder_of_the_lease_can_publish(machines, monkeypatch):
    first, second = machines
    assert not second.manifest.try_lease("second")
    monkeypatch.setattr(manifest, "LEASE_SECONDS", -10)
    assert second.manifest.try_lease("second")

    (first.folder.work / "a").write_text("too late")
    for _ in range(2):
        with pytest.raises(manifest.LeaseLost):
            first.push()
    second.pull()
    assert work(second)["a"] == "old"


def test_a_run_that_trained_in_two_places_loses_neither(machines):
    _, second = machines
    second.folder.write_attempts([Attempt(1, "another token", "", {})])
    second.folder.work.mkdir()
    (second.folder.work / "mine").write_text("kept")
    second.pull()
    assert work(second).keys() == {"a", "b", "latest"}
    assert [file.read_text() for file in second.folder.root.rglob("mine")] == ["kept"]
