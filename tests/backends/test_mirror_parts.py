"""Of a file that grows, only the new end travels."""

import random

import pytest
from test_mirror import machines  # noqa: F401

from rlgrid.backends.batch import parts

# ruff: noqa: F811


@pytest.fixture
def traffic(machines):
    """The bytes of each request to S3, and of each answer."""
    sizes, events = [], machines[0].store.s3.meta.events

    def sent(request, **_):
        lengths = map(request.headers.get, ("X-Amz-Decoded-Content-Length", "Content-Length"))
        sizes.append(int(next(filter(None, lengths), 0)))

    events.register("before-send.s3", sent)
    events.register(
        "after-call.s3.GetObject", lambda parsed, **_: sizes.append(parsed["ContentLength"])
    )
    return sizes


def mirror(machines, content):
    """Send this content to the other machine, and return its entry in the manifest."""
    first, second = machines
    (first.folder.work / "log").write_bytes(content)
    first.push()
    second.pull()
    assert (second.folder.work / "log").read_bytes() == content
    return first.manifest.value.files["work/log"]


def test_a_growing_log_travels_once_and_stays_in_few_objects(machines, traffic, batch_here):
    content = random.randbytes(3_000_000)
    mirror(machines, content)
    traffic.clear()
    objects = len(batch_here.objects())
    for _ in range(12):
        mirror(machines, content := content + random.randbytes(20_000))
    assert sum(traffic) < 2_000_000
    assert len(batch_here.objects()) <= objects + 3


def test_a_log_that_is_cut_or_changed_anywhere_arrives_as_it_is(machines):
    start, middle, end = (random.randbytes(size) for size in (200_000, 50_000, 100))
    for changed in (b"x" + start[1:] + middle + end, start + middle[:-9] + end, start, b""):
        mirror(machines, start)
        mirror(machines, start + middle)
        assert len(mirror(machines, start + middle + end)["parts"]) == 3
        mirror(machines, changed)


def test_a_large_file_that_grows_while_it_is_sent_goes_on_from_what_was_sent(machines):
    first, _ = machines
    content, log = random.randbytes(parts.CHUNK + 10), first.folder.work / "log"
    log.write_bytes(content)
    events = first.store.s3.meta.events

    def grow(**_):
        with log.open("ab") as file:
            file.write(b"more")

    events.register("before-call.s3.CreateMultipartUpload", grow)
    first.push()
    entry = mirror(machines, content + b"more and more")
    assert [part["size"] for part in entry["parts"]] == [len(content), len(content) + 13]


def test_a_log_that_an_earlier_release_stored_opens_and_grows(machines):
    first, second = machines
    entry = mirror(machines, content := random.randbytes(50_000))
    old = {key: entry[key] for key in ("object", "size", "mtime_ns")}
    first.manifest.update(files=first.manifest.value.files | {"work/log": old})
    (second.folder.work / "log").unlink()
    second.pull()
    assert (second.folder.work / "log").read_bytes() == content
    assert "parts" not in mirror(machines, content + b"1")
    assert "parts" in mirror(machines, content + b"12")
