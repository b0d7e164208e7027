"""What lies in results/, and which of it rlgrid has made. No link is followed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR

from rlgrid.publish.repository import MANIFEST as REPOSITORY_MANIFEST
from rlgrid.publish.repository import read_manifest
from rlgrid.runs.job_folder import RESULTS

REMOVED = ".removed"  # in a folder that is being removed
RUN = r"[^/]+/[^/]+/\d+-[0-9a-f]{12,}"
EVALUATION = rf"(?:{RUN}|[^/]+/[^/]+/best)/[0-9a-f]{{12,}}"
BOOKKEEPING = (".locks", ".drivers", ".tracking", ".batch", ".colours.json", "tuning", "calls")

# What says that a job is done comes first, so that a half removed one never passes for whole.
JOB_FILES = (
    "result.json held-* trained scores further curve.csv replay.mp4 work work.earlier interrupted "
    "code tracking logs reads.json attempts.json job.json model.txt "
    "failure.txt evaluation.json run.json"
)
REPORT_FILES = (
    "index.html figures runs.csv curves.csv summary.csv improvement.csv profiles.csv "
    "efficiency.csv baselines.csv metrics.csv table.md table.tex envs.md envs.tex ablation.md "
    "ablation.tex trials.csv .curves.npz .explorer.json .figures .study.json"
)
LOG_FILES = "decide.log decided aggregate.log report.log publish_all.log sync.log repository upload"


@dataclass(frozen=True)
class Kind:
    """The folders in one of the trees of results/."""

    id: str  # a pattern for their paths in the tree
    depth: int  # the most parts that such a path has
    files: str  # patterns for what we write there

    @cached_property
    def _names(self) -> re.Pattern[str]:
        patterns = [*self.files.split(), REMOVED, ".*.????????.tmp", ".snakemake_timestamp"]
        return re.compile("|".join(f"({translate(pattern)})" for pattern in patterns))

    def ours(self, names: list[str]) -> list[str]:
        """In the order of `files`."""
        matches = filter(None, map(self._names.match, names))
        return [match[0] for match in sorted(matches, key=lambda match: match.lastindex or 0)]


KINDS = {
    "runs": Kind(RUN, 3, JOB_FILES),
    "debug": Kind(RUN, 3, f"{JOB_FILES} mlflow.db"),
    "evaluations": Kind(EVALUATION, 4, JOB_FILES),
    "reset": Kind(rf"(?:{RUN}|{EVALUATION})-\d{{8}}-\d{{6}}\+*", 4, JOB_FILES),
    "jobs": Kind(r"[^/]+/[^/]+-\d+", 2, JOB_FILES),
    "code": Kind(r"[0-9a-f]+", 1, "snapshot.json served study outside"),
    "reports": Kind(r"[^/]+", 1, REPORT_FILES),
    "publish": Kind(r"[^/]+/[^/]+", 2, ""),  # each has a manifest
    "uploads": Kind(r"[^/]+", 1, "*.txt"),
    "logs": Kind(r"[^/]+", 1, LOG_FILES),
}


@dataclass
class Entry:
    """A folder of one of the KINDS, or anything else that lies between those."""

    path: str  # relative to the study folder
    kind: str | None = None
    id: str = ""
    kept: list[str] = field(default_factory=list)  # why
    note: str = ""  # what it is, if nothing keeps it
    parts: list[str] | None = None  # if nothing keeps it: what we have made in it

    def size(self) -> int:
        parts = [self.path] if self.parts is None else [f"{self.path}/{p}" for p in self.parts]
        return sum(map(disk_usage, parts))


def entries() -> Iterator[Entry]:
    for found in _listing(str(RESULTS)):
        if found.name in KINDS and found.is_dir(follow_symlinks=False):
            yield from _in_tree(found.name, found.path, prefix="")
        else:
            yield Entry(found.path)


def _in_tree(name: str, folder: str, prefix: str) -> Iterator[Entry]:
    kind = KINDS[name]
    for found in _listing(folder):
        id, is_folder = prefix + found.name, found.is_dir(follow_symlinks=False)
        if is_folder and re.fullmatch(kind.id, id):
            yield Entry(found.path, name, id)
        elif is_folder and id.count("/") + 1 < kind.depth:
            yield from _in_tree(name, found.path, f"{id}/")
        else:
            yield Entry(found.path)


def our_parts(entry: Entry) -> tuple[list[str], list[str]]:
    """What we have made in its folder, and what somebody has added."""
    names = [found.name for found in _listing(entry.path)]
    ours = KINDS[entry.kind or ""].ours(names)
    if entry.kind == "publish" and (
        manifest := read_manifest(Path(entry.path, REPOSITORY_MANIFEST))
    ):
        names, listed = list(_files_below(entry.path)), set(manifest.files) - {REPOSITORY_MANIFEST}
        ours = [*(name for name in names if name in listed), *ours, REPOSITORY_MANIFEST]
    return ours, sorted(set(names).difference(ours))


def disk_usage(path: str) -> int:
    """A file with several hard links counts in shares."""
    try:
        stat = os.lstat(path)
    except OSError:
        return 0
    if not S_ISDIR(stat.st_mode):
        return stat.st_blocks * 512 // max(1, stat.st_nlink)
    with suppress(OSError):
        inside = (disk_usage(f"{path}/{name}") for name in os.listdir(path))  # noqa: PTH208
        return stat.st_blocks * 512 + sum(inside)
    return 0


def _files_below(folder: str, prefix: str = "") -> Iterator[str]:
    for found in _listing(folder):
        if found.is_dir(follow_symlinks=False):
            yield from _files_below(found.path, f"{prefix}{found.name}/")
        else:
            yield prefix + found.name


def _listing(folder: str) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError), os.scandir(folder) as found:
        return sorted(found, key=lambda entry: entry.name)
    return []
