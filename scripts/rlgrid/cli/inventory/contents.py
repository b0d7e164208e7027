"""What lies in results/, and which of it rlgrid has made. No link is followed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property
from pathlib import Path

from rlgrid.files import disk_usage
from rlgrid.publish.repository import MANIFEST as REPOSITORY_MANIFEST
from rlgrid.publish.repository import read_manifest
from rlgrid.runs import snapshot
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import DebugFolder, RunFolder
from rlgrid.runs.job_folder import RESULTS, JobFolder
from rlgrid.watch.site.rlgrid_hook.copies import SERVED

REMOVED = ".removed"  # where `rlgrid gc` gathers the files of a folder that it is removing
RUN_ID = r"[^/]+/[^/]+/\d+-[0-9a-f]{12,}"
EVALUATION_ID = rf"(?:{RUN_ID}|[^/]+/[^/]+/best)/[0-9a-f]{{12,}}"
BOOKKEEPING = (
    *(".locks", ".drivers", ".tracking", ".batch", ".merging", "tuning", "calls"),
    *(".colours.json", ".old-runs", "renamed.json"),
)

JOB_FILES = [
    path.name for kind in (RunFolder, EvaluationFolder) for path in kind(Path(), "").contents
]
REPORT_FILES = [
    *("index.html", "figures", "runs.csv", "curves.csv", "summary.csv", "improvement.csv"),
    *("profiles.csv", "efficiency.csv", "baselines.csv", "metrics.csv", "table.md", "table.tex"),
    *("envs.md", "envs.tex", "ablation.md", "ablation.tex", "trials.csv", "running.csv"),
    *("hyperparameters.md", "hyperparameters.tex", "compute.md", "compute.tex", "numbers.tex"),
    *(".curves.npz", ".explorer.npz", ".figures.npz", ".study.json"),
    *(".explorer.json", ".figures"),  # the caches of earlier releases
]
LOG_FILES = [
    *("decide.log", "decided", "aggregate.log", "report.log", "publish_all.log", "sync.log"),
    *("repository", "upload"),
]
LEFT_ANYWHERE = [REMOVED, ".*.????????.tmp", ".snakemake_timestamp"]


@dataclass(frozen=True)
class Tree:
    """One of the folders directly in results/, and the items that rlgrid makes below it."""

    id: str  # a regular expression for an item's path in the tree
    depth: int  # the most parts that such a path has
    files: list[str]  # patterns for what rlgrid writes in an item, in the order of removal
    job_folder: type[JobFolder] | None = None  # the class of its items, if jobs work in them

    @cached_property
    def file_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(f"({translate(each)})" for each in self.files + LEFT_ANYWHERE))


TREES = {
    "runs": Tree(RUN_ID, 3, JOB_FILES, RunFolder),
    "debug": Tree(RUN_ID, 3, [*JOB_FILES, "mlflow.db"], DebugFolder),
    "evaluations": Tree(EVALUATION_ID, 4, JOB_FILES, EvaluationFolder),
    "jobs": Tree(r"[^/]+/[^/]+-\d+", 2, JOB_FILES, JobFolder),
    "reset": Tree(rf"(?:{RUN_ID}|{EVALUATION_ID})-\d{{8}}-\d{{6}}\+*", 4, JOB_FILES),
    "code": Tree(r"[0-9a-f]+", 1, [snapshot.MANIFEST, SERVED, snapshot.INSIDE, snapshot.OUTSIDE]),
    "reports": Tree(r"[^/]+", 1, REPORT_FILES),
    "publish": Tree(r"[^/]+/[^/]+", 2, []),  # each has a manifest of its files
    "uploads": Tree(r"[^/]+", 1, ["*.txt"]),
    "logs": Tree(r"[^/]+", 1, LOG_FILES),
}


@dataclass
class Item:
    """What is kept or removed as a whole: a folder of one of the TREES, or anything else."""

    path: str  # relative to the study folder
    tree: str | None = None
    id: str = ""  # its path in the tree
    kept: list[str] = field(default_factory=list)  # the reasons to keep it
    note: str = ""  # if nothing keeps it: what it is
    removable: list[str] | None = None  # if nothing keeps it: what rlgrid has made in it

    @cached_property
    def size(self) -> int:
        """The bytes that it takes or, if nothing keeps it, that `rlgrid gc` would free."""
        if self.removable is None:
            return disk_usage(self.path)
        return sum(disk_usage(f"{self.path}/{name}") for name in self.removable)


def list_items() -> Iterator[Item]:
    for entry in _scan(str(RESULTS)):
        if entry.name in TREES and entry.is_dir(follow_symlinks=False):
            yield from _items_below(entry.name, entry.path, prefix="")
        else:
            yield Item(entry.path)


def _items_below(tree: str, folder: str, prefix: str) -> Iterator[Item]:
    for entry in _scan(folder):
        id = prefix + entry.name
        is_folder = entry.is_dir(follow_symlinks=False)
        if is_folder and re.fullmatch(TREES[tree].id, id):
            yield Item(entry.path, tree, id)
        elif is_folder and id.count("/") + 1 < TREES[tree].depth:
            yield from _items_below(tree, entry.path, f"{id}/")
        else:
            yield Item(entry.path)


def split_by_maker(item: Item) -> tuple[list[str], list[str]]:
    """Return the names in an item that rlgrid made, in the order of removal, and all others."""
    names = [entry.name for entry in _scan(item.path)]
    matches = filter(None, map(TREES[item.tree or ""].file_pattern.match, names))
    ours = [match[0] for match in sorted(matches, key=lambda match: match.lastindex or 0)]
    manifest = item.tree == "publish" and read_manifest(Path(item.path, REPOSITORY_MANIFEST))
    if manifest:
        below = sorted(Path(item.path).rglob("*"))
        names = [str(p.relative_to(item.path)) for p in below if p.is_symlink() or not p.is_dir()]
        listed = set(manifest.files) - {REPOSITORY_MANIFEST}
        ours = [*(name for name in names if name in listed), *ours, REPOSITORY_MANIFEST]
    return ours, sorted(set(names).difference(ours))


def _scan(folder: str) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []
