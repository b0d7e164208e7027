"""A large study reaches Snakemake in portions, so that its first run need not wait for its last.

Snakemake plans all of its jobs again for each portion, so each is as large as all before it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rlgrid.runs.status import Status

FIRST = 1000  # runs in the first portion; a study of up to twice as many is not split


class Portions:
    """Holds back all but the first portion of the runs to train, given in order of priority."""

    def __init__(self, to_train: Sequence[Status] = ()) -> None:
        self._total = len(to_train)
        # The runs that Snakemake has yet to be told of, each with the number of those ahead of it.
        self.later: dict[str, int] = {}
        if self._total <= 2 * FIRST:
            return
        ahead, trainers = 0, set()
        for group in _seed_groups(to_train):
            # A trainer's first group is never held back, as Snakemake builds conda environments
            # only before its first job. Nor is a group that is already under way.
            trainer = group[0].run.trainer["name"]
            if ahead >= FIRST and trainer in trainers and not any(s.is_under_way for s in group):
                self.later |= {status.run.id: ahead for status in group}
            trainers.add(trainer)
            ahead += len(group)

    def is_due(self, started: int) -> bool:
        """Whether so few runs are left to start that the next portion is needed to fill packs."""
        return self._given - started < FIRST / 2

    def release(self) -> list[str]:
        """Release the next portion, as large as all before it together, and return its ids."""
        end = 2 * self._given
        released = [run for run, ahead in self.later.items() if ahead < end]
        for run in released:
            del self.later[run]
        return released

    @property
    def _given(self) -> int:
        return self._total - len(self.later)


def _seed_groups(statuses: Sequence[Status]) -> Iterable[list[Status]]:
    """Group the seeds that can share a process, since they must be ready at the same time."""
    seen, groups = Counter[tuple[str, str]](), defaultdict(list)
    for status in statuses:
        cell = status.run.env, status.run.label
        groups[cell, seen[cell] // status.run.trainer.get("seeds_per_process", 1)].append(status)
        seen[cell] += 1
    return groups.values()
