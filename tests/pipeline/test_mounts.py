"""A study on a real FUSE mount: sshfs, joined to an SFTP server by a pair of sockets.

It numbers its inodes anew at each mount, and gives a file's date for that of its inode.
"""

import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from batch_service import REGION
from harness import TOY_CURVE, StudyFolder, alive, kill, wait_until
from rlgrid.backends.batch.aws import Store
from rlgrid.backends.batch.mirror import S3Mirror
from rlgrid.backends.batch.ownership import become_owner, owner
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Attempt

SFTP_SERVER = Path("/usr/lib/openssh/sftp-server")


class Mount:
    def __init__(self, disk, path):
        self.disk, self.path, self._processes = disk, path, []
        for folder in (disk, path):
            folder.mkdir(exist_ok=True)
        self._mount()

    def _mount(self):
        sshfs = ["sshfs", "-f", "-o", "passive,disable_hardlink", f":{self.disk}", self.path]
        for command, end in zip(([SFTP_SERVER], sshfs), socket.socketpair(), strict=True):
            with end:
                self._processes.append(subprocess.Popen(command, stdin=end, stdout=end))
        wait_until(self.path.is_mount)

    def _unmount(self):
        subprocess.run(["fusermount3", "-uz", self.path], check=True)

    def again(self):
        """Whoever has a file open keeps the old mount."""
        self._unmount()
        self._mount()

    def close(self):
        self._unmount()
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture
def mount(tmp_path, require):
    usable = shutil.which("sshfs") and SFTP_SERVER.exists() and os.access("/dev/fuse", os.W_OK)
    require(usable, "needs sshfs, openssh-sftp-server and /dev/fuse")
    made = Mount(tmp_path / "disk", tmp_path / "mount")
    yield made
    made.close()


@pytest.mark.slow
def test_a_study_has_one_driver_and_one_writer_through_kills_and_a_new_mount(mount):
    study = StudyFolder(mount.disk / "study")
    on_disk, mounted = study.root, mount.path / "study"
    study.write(params={"gate": 7})
    try:
        study.root = mounted
        driver = study.start()
        study.root = on_disk  # where the test looks, and so sees no cache
        study.wait_for_step(7)
        for study.root in (mounted, on_disk):
            assert "already has a driver" in study.snakemake(code=1)

        trainer = psutil.Process(study.events("start")[0]["pid"])
        words = {"watchdog", trainer.environ()["RLGRID_ATTEMPT"]}
        everyone = psutil.process_iter(["cmdline"])
        watchdogs = [each for each in everyone if words <= set(each.info["cmdline"] or [])]
        family = {driver.process, *driver.process.children(recursive=True), *watchdogs}
        kill(*family - {trainer})
        mount.again()
        study.root = mounted
        driver = study.start("--rerun-incomplete")
        study.root = on_disk
        study.wait_for("start", 2)
        assert not alive(trainer.pid)
        study.open_gate()
        driver.finish()
        assert study.curve() == TOY_CURVE
    finally:
        study.close()


@pytest.mark.slow
def test_contenders_on_two_mounts_exclude_each_other(mount, tmp_path):
    def contend(path):
        for _ in range(30):
            lock = Lock(path / "lock")
            while not lock.try_acquire("a contender"):
                time.sleep(0.001)
            try:
                (tmp_path / "inside").mkdir()
                time.sleep(0.002)
                (tmp_path / "inside").rmdir()
            finally:
                lock.release()

    with closing(Mount(mount.disk, tmp_path / "second")) as second, ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, [mount.path, second.path] * 2))


def test_a_folder_keeps_its_batch_jobs_and_its_copy_gets_none(mount):
    first, copy, renamed = (mount.path / name for name in ("first", "copy", "renamed"))
    name, inode = become_owner(first), (first / "results").stat().st_ino
    shutil.copytree(first, copy)
    mount.again()
    assert owner(copy) is None
    assert (first / "results").stat().st_ino != inode
    assert owner(first) == name
    assert become_owner(copy) != name == owner(first)

    first.rename(renamed)
    mount.again()
    assert owner(copy) != name == owner(renamed)


def test_a_run_is_handed_to_batch_without_hard_links(mount, batch_here):
    folder = RunFolder(mount.path, "A/m/0-0")
    folder.write_attempts([Attempt(1, "token", "", {})])
    folder.settings.write_text("{}")
    mirror = S3Mirror(Store(f"s3://{batch_here.bucket}", REGION), folder, "c")
    mirror.hand_over()
    assert list(mirror.manifest.value.files) == ["attempts.json"]
