import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rlgrid.files import read_json, write_json
from rlgrid.runs.lock import EXPIRY_SECONDS, Lock

CONTENDER = """
import errno, fcntl, os, sys, time
from pathlib import Path
from rlgrid.runs.lock import Lock

del fcntl.flock, fcntl.lockf
folder = Path(sys.argv[1])
if sys.argv[2] == "no":
    def link(*_):
        raise OSError(errno.ENOTSUP, "no hard links")
    os.link = link
for turn in range(40):
    lock = Lock(folder / "lock")
    while not lock.try_acquire("a contender"):
        time.sleep(0.001)
    count = int((folder / "count").read_text())
    time.sleep(0.001)
    (folder / "count").write_text(str(count + 1))
    if turn < 39:  # the last time, it dies holding the lock
        lock.release()
"""


@pytest.mark.parametrize("hard_links", ["yes", "no"])
def test_contenders_exclude_each_other_without_flock(tmp_path, hard_links):
    (tmp_path / "count").write_text("0")
    command = [sys.executable, "-c", CONTENDER, tmp_path, hard_links]
    contenders = [subprocess.Popen(command) for _ in range(4)]
    assert [process.wait() for process in contenders] == [0] * 4
    assert (tmp_path / "count").read_text() == "160"
    assert Lock(tmp_path / "lock").holder() is None


def move_to_another_node(folder, silent_for=0):
    (ticket,) = folder.iterdir()
    ticket.write_text(json.dumps(json.loads(ticket.read_text()) | {"host": "node7"}))
    os.utime(ticket, (time.time() - silent_for,) * 2)


def test_a_holder_on_another_node_counts_while_its_heartbeat_does(tmp_path, monkeypatch):
    monkeypatch.setattr("rlgrid.runs.lock.HEARTBEAT_SECONDS", 1000)
    first, second = Lock(tmp_path), Lock(tmp_path)
    assert first.try_acquire("the first")
    move_to_another_node(tmp_path, silent_for=EXPIRY_SECONDS / 2)
    assert not second.try_acquire("the second")
    assert "on node7" in str(second.holder())

    move_to_another_node(tmp_path, silent_for=EXPIRY_SECONDS + 1)
    assert second.try_acquire("the second")
    assert first.lost
    first.release()
    assert second.holder().about == "the second"
    second.release()


def test_a_reused_process_id_holds_nothing(tmp_path):
    lock = Lock(tmp_path)
    assert lock.try_acquire("me")
    (ticket,) = tmp_path.iterdir()
    holder = json.loads(ticket.read_text())
    ticket.write_text(json.dumps(holder | {"born": holder["born"] - 60}))
    assert lock.holder() is None

    ticket.write_text(json.dumps(holder | {"pid": os.getppid()}))
    assert lock.holder()
    os.utime(ticket, (time.time() - EXPIRY_SECONDS - 1,) * 2)
    assert lock.holder() is None
    lock.release()


def test_a_step_of_the_clock_frees_no_lock(tmp_path, monkeypatch):
    """As on macOS, where it moves the time of the boot, but not that of a process's start."""
    lock, booted, now = Lock(tmp_path), psutil.boot_time(), time.time()
    assert lock.try_acquire("me")
    monkeypatch.setattr(psutil, "boot_time", lambda: booted + 3600)
    monkeypatch.setattr(time, "time", lambda: now + 3600)
    assert lock.holder()
    assert not Lock(tmp_path).try_acquire("another")
    lock.release()


def test_without_hard_links_a_ticket_that_reads_as_empty_is_held(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EIO, "as rclone says it")

    monkeypatch.setattr(os, "link", link)
    for ticket in ("1", "2"):
        lock = Lock(tmp_path)
        assert lock.try_acquire("me")
        (tmp_path / ticket).write_text("")  # as in the cache of another mount
        assert not Lock(tmp_path).try_acquire("a rival")
        lock.release()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
def test_a_file_that_nfs_calls_stale_is_read_again(tmp_path, monkeypatch, code):
    def stale_twice(path, *arguments, really=Path.open, **options):
        opened.append(path)
        if opened.count(path) <= 2:
            raise OSError(code, os.strerror(code))
        return really(path, *arguments, **options)

    lock, opened = Lock(tmp_path), []
    assert lock.try_acquire("me")
    write_json(tmp_path / "attempts.json", [1])
    monkeypatch.setattr(Path, "open", stale_twice)
    assert lock.holder().about == "me"
    assert read_json(tmp_path / "attempts.json") == [1]
    lock.release()
