"""Setting a job's processes up to be observed, and keeping its reads.json up to date."""

import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from rlgrid import UserError
from rlgrid.runs import versions
from rlgrid.runs.file_kinds import PROGRAMS
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.job_folder import RESULTS, JobFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import SNAPSHOTS, Snapshot, copy_of, locate, name_of
from rlgrid.watch import journal, written
from rlgrid.watch.project_files import PYTHON, named_paths
from rlgrid.watch.reads_builder import ReadsBuilder
from rlgrid.watch.site.rlgrid_hook.journal import append, encode

SITE = Path(__file__).with_name("site")
START = SITE / "start.py"
OUR_FOLDERS = ("code", "evaluations", "jobs", "debug", ".locks", ".drivers", ".tracking")
LONGEST_PAUSE = 10  # seconds between updates of reads.json, unless they are costly


class Watch:
    """Sets up one attempt's commands on one machine, so that they write to its journal."""

    def __init__(
        self, run: Run, folders: Sequence[JobFolder], node: int = 0, protected: Path | None = None
    ) -> None:
        """`folders` are a job's, or a seed group's. `node` numbers the machine.

        No write may go to `protected`, the run that an extension or `rlgrid debug` has copied.
        """
        root = folders[0].root
        self._run = run
        self._root = root
        self._folders = folders
        self._protected = protected
        self._file = folders[0].journals / f"reads-{node}.journal"
        self._snapshot = Snapshot("", str(root))
        self._is_begun = False
        self.binds: dict[Path, Path] = {}  # more mounts: by path, what is to show there
        if run.code:
            if not (found := Snapshot.read(root, run.code["snapshot"])):
                raise UserError(f"its code, {SNAPSHOTS / run.code['snapshot']}, is gone")
            self._snapshot = found

    def variables(self, python_path: str) -> dict[str, str]:
        """Return the variables that make any Python load the hook, and keep its `python_path`."""
        snapshot, root = self._snapshot, self._root
        # Elsewhere than where it was taken, the snapshot must supply editable packages.
        moved = snapshot.imports if snapshot.root != str(root) else []
        parts = [SITE, python_path, *(locate(name, snapshot.root, root) for name in moved)]
        search_path = os.pathsep.join(filter(None, map(str, parts)))
        return {"RLGRID_JOURNAL": str(self._file), "PYTHONPATH": search_path}

    def copy_or_file(self, path: Path) -> Path:
        """Return the snapshot's copy of a file, or the file itself if there is no copy."""
        name = name_of(os.path.normpath(path), self._root)
        has_copy = name in self._snapshot.files
        return self._root / copy_of(self._snapshot.id, name) if has_copy else path

    def prepare_command(self, command: list[str], cwd: Path) -> list[str]:
        """Note a command in the journal, and return the command to run in its place.

        A Python with `-S`, `-E` or `-I` would not load the hook, so START goes before its script.
        """
        if not self._is_begun:
            self._begin(starts_programs=not PYTHON.fullmatch(command[0]))
        self.note("command", cwd, *command)
        flags = list(takewhile(re.compile("-[bBdEIOPqsSuv]+").fullmatch, command[1:]))
        front, rest = command[: 1 + len(flags)], command[1 + len(flags) :]
        has_script = bool(rest) and (rest[0] == "-m" or rest[0].endswith(".py"))
        if PYTHON.fullmatch(command[0]) and has_script and set("SEI").intersection("".join(flags)):
            return [*front, str(START), *rest]
        return command

    def note(self, *entry: object) -> None:
        append(str(self._file), encode(*entry))

    def script_copies(self, command: list[str], cwd: Path, always: bool) -> dict[Path, Path]:
        """Return the snapshot's copies to mount over edited scripts. A Python needs none.

        With `always`, as in a container, also cover the command's own, against edits yet to come.
        """
        if PYTHON.fullmatch(command[0]):
            return {}
        snapshot, root = self._snapshot, self._root
        named = set(named_paths(command, cwd))
        current = versions.Versions(root)
        found = {}
        for name, version in snapshot.files.items():
            path = locate(name, snapshot.root, root)
            with suppress(OSError):
                if name.endswith(PROGRAMS) or (path in named and os.access(path, os.X_OK)):
                    is_newer = path.stat().st_ctime > snapshot.time - 1
                    is_wanted = always and path in named
                    if is_wanted or (is_newer and current.content(path) != version):
                        found[path] = root / copy_of(snapshot.id, name)
        outputs = written.paths(root) if found else set()
        return {path: copy for path, copy in found.items() if str(path) not in outputs}

    def copies_to_mount(self, copies: dict[Path, Path]) -> dict[Path, Path]:
        """Return private copies of `copies` to mount, so that no script can change the snapshot."""
        own: dict[Path, Path] = {}
        for path, copy in copies.items():
            own[path] = self._file.with_name(f"{self._file.stem}-{len(own)}-{path.name}")
            shutil.copy(copy, own[path])
            # Python checks bytecode by its source's date and size, so date it by its content.
            date = zlib.crc32(copy.read_bytes()) % 10**9
            os.utime(own[path], (date, date))
            self.note("bound", path, path.stat().st_ino)
        return own

    def _begin(self, starts_programs: bool) -> None:
        """Create the journal with its first entry, which the hook reads as a JournalHeader."""
        root, snapshot = self._root, self._snapshot
        (root / SNAPSHOTS).mkdir(parents=True, exist_ok=True)
        for folder in self._folders:
            folder.journals.mkdir(parents=True, exist_ok=True)
        self._file.write_bytes(b"")
        for folder in self._folders[1:]:  # each needs the journal, to go on alone after a kill
            with suppress(OSError):
                (folder.journals / self._file.name).hardlink_to(self._file)
        # The hook ignores our own folders, and a run's parent, which its hash already covers.
        runs = [self._run, *(RunFolder(root, f.id).read_run() for f in self._folders[1:])]
        parents = [root / run.parent["path"] for run in runs if run.parent]
        own = [*(folder.path for folder in self._folders), root / RUNS / self._run.id, *parents]
        own += [*(root / RESULTS / name for name in OUR_FOLDERS), SITE.parents[1]]
        ignored = {f"{path}/" for given in own for path in (given, os.path.realpath(given))}
        self.note(
            "settings",
            self._file.stat().st_ctime_ns,
            root,
            " ".join(folder.id for folder in self._folders),
            root / written.LOG if snapshot.id else os.devnull,
            root / SNAPSHOTS / snapshot.id if snapshot.id else "",
            snapshot.root,
            self._protected.resolve() if self._protected else "",
            "yes" if starts_programs else "",
            *sorted(ignored),
        )
        self._is_begun = True


class ReadsRecorder:
    """Turns an attempt's journals into reads.json. A seed group's `folders` all get the same."""

    def __init__(self, run: Run, folders: Sequence[JobFolder], attempt: Attempt) -> None:
        self._folders = folders
        installed = attempt.provenance.get("packages", {})
        self._builder = ReadsBuilder(run, folders[0].root, Reads.read(folders[0]), installed)
        self._written = ""  # the id of the reads that were stored last

    @contextmanager
    def while_running(self) -> Iterator[None]:
        """Update reads.json during an attempt and after it, to get versions before any edit."""
        ended = threading.Event()
        thread = threading.Thread(target=self._repeat, args=[ended], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
        thread.join()
        with suppress(OSError):  # on a full disk, the journal stays for later
            self.update()
            for folder in self._folders:
                clear_journals(folder)

    def update(self) -> None:
        seen = journal.Observations.of(self._folders[0])
        if not seen.starts:
            return
        reads = self._builder.reads(seen)
        if reads.id != self._written:
            for folder in self._folders:
                reads.write(folder)
            self._written = reads.id

    def _repeat(self, ended: threading.Event) -> None:
        pause = 1.0
        while not ended.wait(pause):
            began = time.thread_time()
            with suppress(OSError):  # a disk that is full for a moment need not end the run
                self.update()
            # Spend at most half a percent of a core.
            pause = max(min(2 * pause, LONGEST_PAUSE), 200 * (time.thread_time() - began))


def record_leftovers(run: Run, folder: JobFolder) -> None:
    """Add to reads.json what is in the journal of a runner that was killed."""
    if any(folder.journals.glob(journal.PATTERN)) and (attempts := folder.read_attempts()):
        ReadsRecorder(run, [folder], attempts[-1]).update()
        clear_journals(folder)


def clear_journals(folder: JobFolder) -> None:
    for file in folder.journals.glob("reads-*"):
        file.unlink()
    with suppress(OSError):
        folder.journals.rmdir()
