"""The code and software in which a study's finished runs differ, for the call and the report."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from rlgrid.code import old_formats
from rlgrid.code.worktree import Worktree
from rlgrid.runs import versions
from rlgrid.runs.file_kinds import is_excluded
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.scoring import MAIN_PACKAGES
from rlgrid.runs.status import Status

ByVersion = dict[str, Counter[str]]  # for each version, how many runs of each model have it
KeepNames = tuple[str, ...]


class Differences:
    def __init__(self, statuses: list[Status], worktree: Worktree) -> None:
        self._finished = [status for status in statuses if status.result]
        self._worktree = worktree

    def differing_files(self) -> list[str]:
        """Return the files that runs read in versions which differ beyond comments and keeps."""
        worktree = self._worktree
        snapshots = list(dict.fromkeys(id for s in self._finished for id in s.snapshots))
        snapshots += worktree.kept.snapshots
        snapshots += (id for reads, _, _ in self._groups for id in reads.snapshots)
        # For each version that was read, the set of those that are as good for that run.
        accepted = defaultdict(set)  # by file and kind of version, since only like kinds compare
        for reads, keeps, group in self._groups:
            patterns = group[0].run.trainer.get("code", [])
            for name, seen in reads.files.items():
                if not is_excluded(name, patterns):
                    for version in seen:
                        as_good = worktree.kept.accepted_versions(keeps, name, version)
                        accepted[name, version.startswith(versions.DATED)].add(frozenset(as_good))
        differing = set()
        for (name, _), sets in accepted.items():
            if frozenset.intersection(*sets):
                continue
            meanings = ({worktree.meaning(name, v, snapshots) for v in each} for each in sets)
            if not set.intersection(*meanings):
                differing.add(name)
        results = (status.result for status in self._finished if status.result)
        files = {name for name, _ in accepted}
        differing.update(old_formats.changed_between_commits(results, files, worktree.root))
        return sorted(differing)

    def outdated(self) -> dict[str, list[str]]:
        """Return the changed files, by the id of each run that they outdate."""
        outdated = {}
        for reads, _, group in self._groups:
            if files := self._worktree.changes(reads, group[0].run):
                outdated.update({status.run.id: files for status in group})
        return outdated

    def not_sent(self) -> list[str]:
        """Return the files that a run looked for, and that had not been sent with its job."""
        files = (file for reads, _, _ in self._groups for file in reads.files.items())
        return sorted({name for name, seen in files if versions.NOT_SENT in seen})

    def kept(self) -> Counter[tuple[str, str]]:
        """Count the runs that each keep applies to, by the keep's date and files."""
        counts = Counter[tuple[str, str]]()
        for reads, keeps, group in self._groups:
            for keep in (self._worktree.kept.by_name[name] for name in keeps):
                if files := [name for name in keep.old if name in reads.files]:
                    counts[keep.date, ", ".join(files)] += len({status.run.id for status in group})
        return counts

    def software(self) -> dict[str, ByVersion]:
        """Return the versions of Python, each imported package and each trainer's image."""
        alike = defaultdict(list)  # one run of each group is looked at for all
        for status, reads in self._recorded_reads:
            provenance = status.result.provenance if status.result else {}
            python = provenance.get("packages", {}).get("python")
            reads_id = reads.id if reads else status.run.id
            alike[status.run.label, reads_id, python, provenance.get("image")].append(status)
        imported = {name for reads, _, _ in self._groups for name in reads.packages}
        found = defaultdict[str, ByVersion](lambda: defaultdict(Counter))
        for group in alike.values():
            for name, version in self._software_of(group[0], imported):
                found[name][version][group[0].run.label] += len(group)
        return dict(sorted(found.items()))

    def _software_of(self, status: Status, imported: set[str]) -> Iterator[tuple[str, str]]:
        """Yield (name, version) for a run. `imported` has the packages that any run imported."""
        assert status.result
        run, provenance = status.run, status.result.provenance
        if provenance:
            yield f"the image of {run.trainer['name']}", provenance.get("image") or "none"
        installed = provenance.get("packages", {})
        reads = self._worktree.records.of(RunFolder, run.id)
        if reads and (reads.packages or status.result.code):
            for name, seen in reads.packages.items():
                yield from ((name, version) for version in seen)
            names = {"python", "rlgrid"} if run.is_built_in else {"python"}
            names -= reads.packages.keys()
        else:  # it was not observed, but its attempts list all that was installed
            names = MAIN_PACKAGES | imported
            if imported - MAIN_PACKAGES and (attempts := status.folder.read_attempts()):
                installed = attempts[-1].provenance.get("packages", {}) | installed
        for name, version in installed.items():
            if name.lower() in names:
                yield name.lower(), version

    @cached_property
    def _groups(self) -> list[tuple[Reads, KeepNames, list[Status]]]:
        """A (reads, keeps, runs) for each group of runs that have the same reads and keeps."""
        worktree = self._worktree
        groups: dict[tuple[str, KeepNames], tuple[Reads, KeepNames, list[Status]]] = {}
        for status, recorded in self._recorded_reads:
            run = status.run
            own = [recorded] if recorded else map(worktree.unobserved, status.snapshots)
            sources = [(run.id, reads) for reads in own]
            if run.shorter:  # an extension also depends on what its shorter run read
                shorter = run.shorter["run"]
                sources.append((shorter, worktree.records.of(RunFolder, shorter)))
            for id, reads in sources:
                if reads:
                    keeps = worktree.kept.of(id, reads.snapshots)
                    _, _, group = groups.setdefault((reads.id, keeps), (reads, keeps, []))
                    group.append(status)
        return list(groups.values())

    @cached_property
    def _recorded_reads(self) -> list[tuple[Status, Reads | None]]:
        records = self._worktree.records
        return [(status, records.of(RunFolder, status.run.id)) for status in self._finished]
