"""What a report must say when its runs were not all made in the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from rlgrid.code.store import History
from rlgrid.runs.commits import changed_between
from rlgrid.runs.snapshot import Snapshot
from rlgrid.runs.status import Status


def snapshots(statuses: list[Status]) -> Counter[str]:
    """How many finished runs each has had a part in."""
    return Counter(id for status in statuses for id in status.snapshots)


def differing_files(statuses: list[Status]) -> list[str]:
    """Those that have trained in more than one version, unless `rlgrid keep` vouches for that."""
    root, used = statuses[0].folder.root, snapshots(statuses)
    successors = {entry["old"][0]: entry["new"] for entry in History.read(root).kept}
    trained = _versions(root, set(used))
    vouched = _versions(root, {new for old in used for new in _latest(old, successors)})
    differing = {name for name in trained if len(trained[name]) > 1 and len(vouched[name]) > 1}
    return sorted(differing.union(_by_commits(statuses, set(trained))))


def _versions(root: Path, ids: set[str]) -> dict[str, set[str]]:
    versions = defaultdict[str, set[str]](set)
    for id in ids:
        if not (snapshot := Snapshot.read(root, id)):
            versions["files whose snapshot is gone"].update(ids)
        for name, digest in snapshot.files.items() if snapshot else ():
            versions[name].add(digest)
    return versions


def kept(statuses: list[Status]) -> dict[tuple[str, str], int]:
    """The runs that stand by `rlgrid keep`, by its date and files."""
    used, found = snapshots(statuses), Counter[tuple[str, str]]()
    for entry in History.read(statuses[0].folder.root).kept:
        found[entry["date"][0], ", ".join(entry["files"])] += used[entry["old"][0]]
    return +found


def differing_software(statuses: list[Status]) -> Iterator[tuple[str, Counter[str]]]:
    """Each package, and each trainer's image, with the runs of each of its versions."""
    versions: dict[str, Counter[str]] = defaultdict(Counter)
    for status in statuses:
        if made := status.result and status.result.provenance:
            versions[f"the image of {status.run.trainer['name']}"][made.get("image") or "none"] += 1
            for name, version in made.get("packages", {}).items():
                versions[name][version] += 1
    return ((name, counts) for name, counts in sorted(versions.items()) if len(counts) > 1)


def _latest(id: str, successors: dict[str, list[str]]) -> list[str]:
    """A revert may be kept too, so the chain can close."""
    chain = [id]
    for link in chain:
        chain += (new for new in successors.get(link, []) if new not in chain)
    return [link for link in chain if link not in successors] or [min(chain)]


def _by_commits(statuses: list[Status], files: set[str]) -> Iterator[str]:
    """Of runs from before snapshots, only their commits can tell."""
    results = (s.result for s in statuses if s.result and not s.result.code and s.run.code)
    commits = sorted({commit.removesuffix("-dirty") for r in results for commit in r.commits})
    for first, second in pairwise(commits):
        changed = changed_between(statuses[0].folder.root, first, second)
        unknown = [f"commits {first[:10]} and {second[:10]}"]
        yield from unknown if changed is None else files.intersection(changed)
