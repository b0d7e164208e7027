"""Gives Python the snapshot's copy of each file of code that has been edited or deleted since.

The trainer keeps the real paths, so while nothing is edited it runs exactly as it does by hand.
"""

import os

from .journal import JournalWriter, real_open, real_os_open, real_stat

SERVED = "served"  # a file beside the copies, which lists those that may replace an edited file
WRITTEN_BY_LIBRARIES = (".xml", ".urdf", ".json")


def content_of(path: str) -> "bytes | None":
    try:
        with real_open(real_os_open(path, os.O_RDONLY), "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


class SnapshotCopies:
    def __init__(self, journal: JournalWriter) -> None:
        self._journal = journal
        self._equal: dict[tuple[str, int], bool] = {}
        self._replaceable: bytes | None = None

    def name_of(self, path: str) -> "str | None":
        """Return a file's or folder's name in the snapshot, such as `study/train.py`, or None."""
        journal = self._journal
        if f"{path}/".startswith(f"{journal.root}/"):
            names = [f"study{path[len(journal.root) :]}"]
        else:
            names = [f"outside{path}"]
            if journal.snapshot_root != journal.root:  # it may have moved along with the study
                near = os.path.relpath(path, journal.root)
                names.append(f"outside{os.path.normpath(f'{journal.snapshot_root}/{near}')}")
        found = (name for name in names if os.access(f"{journal.snapshot}/{name}", os.F_OK))
        return next(found, None) if journal.snapshot else None

    def is_unedited(self, path: str, name: str, stat: os.stat_result) -> bool:
        key = path, stat.st_ctime_ns
        if key not in self._equal:
            copy = f"{self._journal.snapshot}/{name}"
            has_its_size = real_stat(copy).st_size == stat.st_size
            self._equal[key] = has_its_size and content_of(copy) == content_of(path)
        return self._equal[key]

    def replacement(self, path: str) -> "str | None":
        """Return the name of the copy to read instead, if `path` has been edited or deleted."""
        name = self.name_of(path)
        if not name or not self._may_replace(name):
            return None
        try:
            stat = real_stat(path)
        except OSError:
            return None if self._is_output(path) else name
        if self._may_be_written_unseen(path, stat) or self.is_unedited(path, name, stat):
            return None
        return None if self._is_output(path) else name

    def _may_be_written_unseen(self, path: str, stat: os.stat_result) -> bool:
        """Return whether one of this attempt's programs or libraries may have made the edit."""
        journal = self._journal
        by_program = journal.starts_programs and not path.endswith(".py")
        by_library = journal.has_library and path.endswith(WRITTEN_BY_LIBRARIES)
        return (by_program or by_library) and stat.st_ctime_ns >= journal.began

    def _may_replace(self, name: str) -> bool:
        """Return whether SERVED lists a copy. Without that list, any copy but a folder will do."""
        if self._replaceable is None:
            self._replaceable = content_of(f"{self._journal.snapshot}/{SERVED}") or b""
        if self._replaceable:
            return b"\0%s\0" % os.fsencode(name) in self._replaceable
        return not os.access(f"{self._journal.snapshot}/{name}/", os.F_OK)  # format 2 has no list

    def _is_output(self, path: str) -> bool:
        """Return whether any run has written or removed the file, or a folder that holds it."""
        log = content_of(self._journal.shared_log) or b""
        while path:
            if os.fsencode(f"={path}\0=") in log:
                return True
            path = path.rpartition("/")[0]
        return False
