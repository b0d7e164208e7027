"""Gathering ready jobs into seed groups and packs.

A seed group is the runs that share one trainer process; here, any other job is a group of one.
A pack is the groups that one job of Slurm or Batch works through, in `lanes` side by side.
Each run stays a job of its own to Snakemake, with its own retries.
"""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any

from rlgrid import UserError
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES, folder_of
from rlgrid.runs.records import Job, PlaceInPack

PACKED_RULES = RUNNER_RULES - {CHECKUP}
PER_LANE = ("_cores", "mem_mb")  # the resources that a pack asks for once for each lane
LEAST_SHARE = 0.25  # to fill idle slots, a pack may shrink to this share of `runs_per_job`


def _new_name() -> str:
    return f"packs/{time.strftime('%Y%m%d-%H%M%S')}-{int.from_bytes(os.urandom(5))}"


@dataclass(eq=False)
class Pack:
    """Snakemake's jobs that start as one. A job that shares with no other is a pack of one."""

    seed_groups: list[list[Any]]
    most_lanes: int = 1
    name: str = field(default_factory=_new_name)

    @property
    def jobs(self) -> list[Any]:
        return list(chain(*self.seed_groups))

    @property
    def first_job(self) -> Any:
        """The job that represents the pack. All others ask for the same resources."""
        return self.seed_groups[0][0]

    @property
    def is_single(self) -> bool:
        """Whether the pack has one job, which is then sent without a plan or marks."""
        return len(self.jobs) == 1

    @property
    def lanes(self) -> int:
        return min(self.most_lanes, len(self.seed_groups))

    @property
    def resources(self) -> dict[str, Any]:
        """What the whole pack asks for: one job's resources, with cores and memory per lane."""
        asked = dict(self.first_job.resources.items())
        return asked | {key: asked[key] * self.lanes for key in PER_LANE if asked.get(key)}

    @property
    def request(self) -> str:
        """The resources as text, which is equal for all packs that ask for the same."""
        return repr(sorted(self.resources.items()))

    def places(self) -> dict[Any, PlaceInPack | None]:
        """Return each job's place in the pack, for its record. A single job has none."""
        if self.is_single:
            return {self.first_job: None}
        runs, lanes = len(self.jobs), self.lanes
        return {
            job: PlaceInPack(pack=self.name, runs=runs, is_first=turn < lanes)
            for turn, group in enumerate(self.seed_groups)
            for job in group
        }

    def plan(self) -> dict[str, Any]:
        """Return what the `PackRunner` reads: the lanes, and the folders of each seed group."""
        paths = [[str(folder_of(job).relative) for job in group] for group in self.seed_groups]
        return {"lanes": self.lanes, "units": paths}  # the stored name for seed groups

    def drop(self, job: Any) -> None:
        groups = ([other for other in group if other is not job] for group in self.seed_groups)
        self.seed_groups = [group for group in groups if group]


def lanes_for(runs_per_gpu: int | None, runs_per_job: int | None, has_gpu: bool) -> int:
    """Return how many seed groups a pack may train at once: over 1 only if they share a GPU."""
    lanes = runs_per_gpu if has_gpu and runs_per_gpu else 1
    return min(lanes, runs_per_job or lanes)


def remark_on_lanes(lanes: int) -> str:
    """Return a sentence on why a refused job asks for more than its run, or "" for one lane."""
    if lanes > 1:
        return f" The job asks for the threads and memory of {lanes} (`runs_per_gpu`)."
    return ""


class ReadyJob:
    """A ready job, and what decides with which others it may share. Each fact is read lazily."""

    def __init__(self, job: Any, sends_packs: bool, failed_sizes: dict[Any, int]) -> None:
        self.job = job
        self._sends_packs = sends_packs
        self._failed_sizes = failed_sizes
        self._folder = folder_of(job)

    @cached_property
    def record(self) -> Job | None:
        with suppress(OSError):
            return self._folder.read_job() if self._sends_packs else None
        return None

    @cached_property
    def sent_as(self) -> str | None:
        """The name of its pack, or else its own id, if its record shows a job that is open."""
        record = self.record
        if not record or record.ended:
            return None
        return record.seat["pack"] if record.seat else self._folder.id

    @cached_property
    def failed_size(self) -> int | None:
        """The size of the smallest pack or seed group that was killed with this job.

        The likely cause is a lack of memory, so its next one must be smaller.
        """
        sizes = [self._failed_sizes[self.job]] if self.job in self._failed_sizes else []
        record = self.record
        if record and record.seat and record.verdict == "crowded":
            sizes.append(record.seat["runs"])
        with suppress(OSError):
            attempts = self._folder.read_attempts() if self._allowed_group else []
            if attempts and attempts[-1].seeds and attempts[-1].fault == "killed":
                sizes.append(len(attempts[-1].seeds))
        if not sizes:
            return None
        self._failed_sizes[self.job] = min(sizes)
        return min(sizes)

    @cached_property
    def group_limit(self) -> tuple[str, int] | None:
        """The key that its seed group shares, and the group's largest size. A kill halves that."""
        if self._allowed_group and self.failed_size:
            key, most = self._allowed_group
            return key, min(most, math.ceil(self.failed_size / 2))
        return self._allowed_group

    @cached_property
    def _allowed_group(self) -> tuple[str, int] | None:
        with suppress(UserError, OSError):  # its runner meets the same error, and reports it
            return None if self.sent_as else self._folder.seed_group
        return None

    @property
    def may_be_packed(self) -> bool:
        """Whether it may join a new pack. After a kill it goes alone, so the culprit shows."""
        return not self.sent_as and not self.failed_size

    @cached_property
    def resources(self) -> dict[str, Any]:
        self.job.reset_params_and_resources()
        return dict(self.job.resources.items())

    @cached_property
    def pack_key(self) -> Hashable:
        """What all jobs of a pack must have in common."""
        conda = self.job.conda_env
        return repr(sorted(self.resources.items())), conda and conda.address, self._sends_packs

    @property
    def lanes(self) -> int:
        asked = self.resources
        has_gpu = bool(asked.get("gpu")) or "gpu" in str(asked.get("gres"))
        return lanes_for(asked.get("runs_per_gpu"), asked.get("runs_per_job"), has_gpu)

    @property
    def most_in_a_pack(self) -> int:
        if not self._sends_packs or (self.resources.get("nodes") or 1) > 1:
            return 1
        return int(self.resources.get("runs_per_job") or self.lanes)


class Packer:
    """Builds a pack around each job that Snakemake's scheduler has chosen."""

    def __init__(self, sends_packs: bool) -> None:
        """Without `sends_packs`, as on this machine, each pack is a single seed group."""
        self._sends_packs = sends_packs
        self._ready_jobs: dict[Any, ReadyJob] = {}
        self._failed_sizes: dict[Any, int] = {}  # by job, and kept across its retries

    def pack(self, chosen: list[Any], ready: Collection[Any], idle: int) -> dict[Any, Pack]:
        """Return the packs, by the chosen job that each was built around.

        Any `ready` job may join a pack, even another chosen one, which then has no pack of its own.
        `idle` is the number of the profile's `jobs` that are free besides those of the chosen.
        """
        pool = _Pool(ready, self._ready_job)
        slots = idle + len(chosen)
        packs: dict[Any, Pack] = {}
        for job in sorted(chosen, key=_by_priority):
            if job not in pool.taken:
                packs[job] = self._pack_around(job, pool, slots - len(packs))
                pool.taken.update(packs[job].jobs)
        for job in pool.taken:  # by its next try, anything may have changed
            self._ready_jobs.pop(job, None)
        return packs

    def _pack_around(self, job: Any, pool: "_Pool", slots: int) -> Pack:
        """Return this job with those that join it. `slots` is how many more packs may start."""
        if job.name not in PACKED_RULES:
            return Pack([[job]])
        first = self._ready_job(job)
        if first.sent_as:  # to be adopted, with the rest of its pack
            jobs = pool.by_sent_as[first.sent_as] if first.record and first.record.seat else [job]
            return Pack([[each] for each in jobs], first.lanes)
        most = first.most_in_a_pack
        if most == 1 or not first.may_be_packed:
            return Pack([pool.seed_group_of(first, without=())])
        # Spread the ready jobs over all free slots, unless that would make the packs too small.
        share = math.ceil((len(pool.ready) - len(pool.taken)) / slots)
        if max(LEAST_SHARE * most, 2 * first.lanes) <= share < most:
            most = share
        groups = list(islice(pool.groups_like(first), 2 * most))
        # The last two packs share what is left evenly.
        count = len(groups) if len(groups) <= most else math.ceil(len(groups) / 2)
        return Pack(groups[:count], first.lanes)

    def _ready_job(self, job: Any) -> ReadyJob:
        if job not in self._ready_jobs:
            sends_packs = self._sends_packs and not job.is_local
            self._ready_jobs[job] = ReadyJob(job, sends_packs, self._failed_sizes)
        return self._ready_jobs[job]


class _Pool:
    """All jobs that are ready at one turn of the scheduler, including those beyond its window."""

    def __init__(self, ready: Collection[Any], ready_job: Callable[[Any], ReadyJob]) -> None:
        self.ready = ready
        self._ready_job = ready_job
        self.taken: set[Any] = set()  # by this turn's packs

    def groups_like(self, first: ReadyJob) -> Iterator[list[Any]]:
        """Yield the seed groups that may share a pack with this job, beginning with its own."""
        seen: set[Any] = set()
        for other in chain([first], self._untaken()):
            if other.job not in seen and other.pack_key == first.pack_key and other.may_be_packed:
                group = self.seed_group_of(other, without=seen)
                seen.update(group)
                yield group

    def seed_group_of(self, first: ReadyJob, without: Collection[Any]) -> list[Any]:
        """Return this job, and as many of its other seeds as may share its process."""
        if not first.group_limit:
            return [first.job]
        _, most = first.group_limit
        others = (
            job
            for job in self._by_group_limit[first.group_limit]
            if job is not first.job and job not in self.taken and job not in without
        )
        return [first.job, *islice(others, most - 1)]

    def _untaken(self) -> Iterator[ReadyJob]:
        return (self._ready_job(job) for job in self._in_order if job not in self.taken)

    @cached_property
    def _in_order(self) -> list[Any]:
        return sorted((job for job in self.ready if job.name in PACKED_RULES), key=_by_priority)

    @cached_property
    def _by_group_limit(self) -> dict[Hashable, list[Any]]:
        return self._index(lambda ready: ready.group_limit)

    @cached_property
    def by_sent_as(self) -> dict[Hashable, list[Any]]:
        return self._index(lambda ready: ready.sent_as)

    def _index(self, key: Callable[[ReadyJob], Hashable]) -> dict[Hashable, list[Any]]:
        jobs = defaultdict(list)
        for ready in self._untaken():
            jobs[key(ready)].append(ready.job)
        return jobs


def _by_priority(job: Any) -> Any:
    return -job.priority
