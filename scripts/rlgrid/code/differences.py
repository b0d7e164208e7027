"""What must be said when a study's runs were not all made in the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from rlgrid.code.worktree import Worktree
from rlgrid.runs import versions
from rlgrid.runs.commits import changed_between
from rlgrid.runs.file_kinds import is_excluded
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.scoring import MAIN_PACKAGES
from rlgrid.runs.status import Status

ByVersion = dict[str, Counter[str]]  # how many runs of each model have it


class Differences:
    def __init__(self, statuses: list[Status], worktree: Worktree) -> None:
        self._finished, self._today = [status for status in statuses if status.result], worktree

    def differing_files(self) -> list[str]:
        """Those that were read in more than one version, unless `rlgrid keep` vouches for that."""
        kept, seen = self._today.kept, defaultdict[tuple[str, bool], set[frozenset[str]]](set)
        snapshots = [*{id: None for s in self._finished for id in s.snapshots}, *kept.snapshots]
        for (_, keeps), (reads, group) in self._groups.items():
            snapshots += reads.snapshots
            for name, own in reads.files.items():
                for version in (
                    () if is_excluded(name, group[0].run.trainer.get("code", [])) else own
                ):
                    equals = frozenset(kept.equals(keeps, name, version))
                    seen[name, version.startswith(versions.DATED)].add(equals)
        differing = {
            name
            for (name, _), sets in seen.items()
            if not frozenset.intersection(*sets)
            and not set.intersection(
                *(
                    {self._today.meaning(name, version, snapshots) for version in own}
                    for own in sets
                )
            )
        }
        return sorted(differing.union(self._by_commits({name for name, _ in seen})))

    def outdated(self) -> dict[str, list[str]]:
        """The changed files, by run."""
        groups = self._groups.values()
        changes = ((group, self._today.changes(reads, group[0].run)) for reads, group in groups)
        return {status.run.id: files for group, files in changes if files for status in group}

    def not_sent(self) -> list[str]:
        """The files that a run looked for, and that had not been sent along with its job."""
        records = (reads.files.items() for reads, _ in self._groups.values())
        return sorted(
            {name for files in records for name, own in files if versions.NOT_SENT in own}
        )

    def kept(self) -> Counter[tuple[str, str]]:
        """How many runs stand by each `rlgrid keep`, which is given by its date and files."""
        found = Counter[tuple[str, str]]()
        for (_, keeps), (reads, group) in self._groups.items():
            for keep in map(self._today.kept.__getitem__, keeps):
                if files := [name for name in keep.old if name in reads.files]:
                    found[keep.date, ", ".join(files)] += len({status.run.id for status in group})
        return found

    def software(self) -> dict[str, ByVersion]:
        """Each package that a run imported, Python, and each trainer's image."""
        found = defaultdict[str, ByVersion](lambda: defaultdict(Counter))
        imported = {name for reads, _ in self._groups.values() for name in reads.packages}
        alike = defaultdict[object, list[Status]](list)
        for status, reads in self._records:
            made = status.result.provenance if status.result else {}
            python = made.get("packages", {}).get("python")
            alike[
                status.run.label, reads.id if reads else status.run.id, python, made.get("image")
            ].append(status)
        for first, *others in alike.values():
            for name, version in self._software_of(first, imported):
                found[name][version][first.run.label] += 1 + len(others)
        return dict(sorted(found.items()))

    def _software_of(self, status: Status, imported: set[str]) -> Iterator[tuple[str, str]]:
        assert status.result
        made, run = status.result.provenance, status.run
        packages, reads = made.get("packages", {}), self._today.records.of(RunFolder, run.id)
        if made:
            yield f"the image of {run.trainer['name']}", made.get("image") or "none"
        names = {"python", *["rlgrid"] * run.is_built_in}
        if reads and (reads.packages or status.result.code):
            yield from ((name, version) for name, own in reads.packages.items() for version in own)
            names -= reads.packages.keys()
        else:  # it was not observed, but its attempts list all that was installed
            names = MAIN_PACKAGES | imported
            for attempt in status.folder.read_attempts()[-1:] if imported - MAIN_PACKAGES else ():
                packages = attempt.provenance.get("packages", {}) | packages
        yield from ((name.lower(), own) for name, own in packages.items() if name.lower() in names)

    @cached_property
    def _groups(self) -> dict[tuple[str, tuple[str, ...]], tuple[Reads, list[Status]]]:
        """The runs that read the same, and have the same keeps."""
        groups: dict[tuple[str, tuple[str, ...]], tuple[Reads, list[Status]]] = {}
        for status, own in self._records:
            for id, reads in self._reads_of(status, own):
                key = reads.id, self._today.kept.of(id, reads.snapshots)
                groups.setdefault(key, (reads, []))[1].append(status)
        return groups

    @cached_property
    def _records(self) -> list[tuple[Status, Reads | None]]:
        return [
            (status, self._today.records.of(RunFolder, status.run.id)) for status in self._finished
        ]

    def _reads_of(self, status: Status, own: Reads | None) -> Iterator[tuple[str, Reads]]:
        """Each after its run's id. An extension also rests on what its shorter run read."""
        worktree, run = self._today, status.run
        for reads in [own] if own else filter(None, map(worktree.unobserved, status.snapshots)):
            yield run.id, reads
        if run.shorter and (inherited := worktree.records.of(RunFolder, run.shorter["run"])):
            yield run.shorter["run"], inherited

    def _by_commits(self, files: set[str]) -> Iterator[str]:
        """Of runs from before snapshots, only their commits can tell."""
        results = (s.result for s in self._finished if s.result and not s.result.code and files)
        commits = sorted({commit.removesuffix("-dirty") for r in results for commit in r.commits})
        for first, second in pairwise(commits):
            changed = changed_between(self._today.root, first, second)
            unknown = [f"commits {first[:10]} and {second[:10]}"]
            yield from unknown if changed is None else files.intersection(changed)
