"""Parsing an attempt's journals. `site/` writes one on each of its machines."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.runs.job_folder import JobFolder
from rlgrid.watch.project_files import is_within
from rlgrid.watch.site.rlgrid_hook.journal import END, JournalHeader, decode

PATTERN = "reads-*.journal*"


@dataclass(frozen=True)
class ProgramStart:
    """A command that the runner or one of the attempt's Pythons started."""

    cwd: Path
    words: tuple[str, ...]
    by_runner: bool


@dataclass
class Observations:
    """What an attempt's processes were seen to do. All paths are absolute."""

    began: int = 0  # in nanoseconds, by the clock of the files
    snapshot: str = ""
    own: tuple[str, ...] = ()  # the job's folders, each with a slash
    is_complete: bool = True  # False if a process failed to write an entry
    is_elsewhere: bool = False  # whether it ran away from where its snapshot was taken, as on Batch
    # The files that it read before writing them, if at all, and those that it read afterwards.
    # Each version is the name of an equal copy in the snapshot, or the file's size and dates.
    inputs: dict[str, set[tuple[str, ...]]] = field(default_factory=lambda: defaultdict(set))
    read_back: dict[str, set[tuple[str, ...]]] = field(default_factory=lambda: defaultdict(set))
    listings: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by folder, pattern
    # The paths of each simpler kind of entry, such as "write", "missing" or "mkdir".
    paths: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # Checksums of what it wrote, and of what it read after the file had changed in this attempt.
    wrote: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    fresh: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    bound: dict[str, int] = field(default_factory=dict)  # mounted copies, with the original's inode
    mounts: dict[str, str] = field(default_factory=dict)  # a container's folders, with the host's
    starts: set[ProgramStart] = field(default_factory=set)
    pythons: set[tuple[str, ...]] = field(default_factory=set)  # `sys.argv` of each that reported
    packages: set[tuple[str, str]] = field(default_factory=set)  # with the folder of each
    libraries: set[str] = field(default_factory=set)  # "library", "own library"

    @staticmethod
    def of(folder: JobFolder) -> "Observations":
        seen = Observations()
        root = os.fsencode(folder.root)
        for journal in sorted(folder.journals.glob(PATTERN)):
            seen.is_complete &= journal.suffix == ".journal"
            content = journal.read_bytes()
            if END not in content:
                continue
            header = JournalHeader(content[: content.index(END)] + END)
            seen.began = min(seen.began or header.began, header.began)
            seen.snapshot = header.snapshot.rpartition("/")[2]
            seen.own = header.ignored
            seen.is_elsewhere = header.root != header.snapshot_root
            old_root = os.fsencode(header.root)
            if old_root != root:  # the study folder has been moved since
                content = content.replace(b"=%s/" % old_root, b"=%s/" % root)
            for kind, *fields in decode(content)[1:]:
                seen._add(kind, fields)
        return seen

    @property
    def outputs(self) -> set[str]:
        return self.paths["write"] | self.paths["append"] | self.paths["remove"]

    @property
    def caches(self) -> dict[str, set[tuple[str, ...]]]:
        """The files that were missing, written once and then read, as other runs will read them."""
        made = (path for path in self.paths["missing"] if len(self.wrote.get(path, ())) == 1)
        return {path: self.read_back[path] for path in made if path in self.read_back}

    def on_host(self, path: str) -> str | None:
        """Return the host's path for one that the attempt used, or None if it is not mounted."""
        for inside, host in self.mounts.items():
            if is_within(path, inside):
                return host + path.removeprefix(inside)
        return None if self.mounts else path

    def _add(self, kind: str, fields: list[str]) -> None:
        match kind, fields:
            case "copy" | "read", [path, *version]:
                self.paths["read"].add(path)
                is_own = path in self.paths["write"]
                (self.read_back if is_own else self.inputs)[path].add(tuple(version))
            case "list", [folder, patterns, *names]:
                for pattern in patterns.split("/"):
                    self.listings.setdefault((folder, pattern), names)
            case "wrote" | "fresh", [path, checksum]:
                getattr(self, kind)[path].add(checksum)
            case "bound", [path, inode]:
                self.bound[path] = int(inode)
            case "mount", [host, inside]:
                self.mounts[inside] = host
            case "command" | "start", [cwd, *words]:
                self.starts.add(ProgramStart(Path(cwd), tuple(words), kind == "command"))
            case "python", argv:
                self.pythons.add(tuple(argv))
            case "package", [site, package]:
                self.packages.add((site, package))
            case _, [path]:
                self.paths[kind].add(path)
            case _:
                self.libraries.add(kind)
