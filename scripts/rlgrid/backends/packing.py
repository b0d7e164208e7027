"""Which ready jobs start as one. Each stays a job of Snakemake's, with its own retries.

A unit is the jobs of one runner: one, or the seeds that share a process. A pack is the units that
one job of Slurm or Batch works through, in `lanes` side by side.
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
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES, job_id
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.records import Job, PlaceInPack

PACKED_RULES = RUNNER_RULES - {CHECKUP}
ADDED_UP = ("_cores", "mem_mb")
# To fill idle slots, a pack may shrink to this share of `runs_per_job`.
LEAST_SHARE = 0.25


def _new_name() -> str:
    return f"packs/{time.strftime('%Y%m%d-%H%M%S')}-{int.from_bytes(os.urandom(5))}"


@dataclass(eq=False)
class Pack:
    units: list[list[Any]]
    most_lanes: int = 1
    name: str = field(default_factory=_new_name)

    @property
    def jobs(self) -> list[Any]:
        return list(chain(*self.units))

    @property
    def lead(self) -> Any:
        """It stands for all, as they ask for the same."""
        return self.units[0][0]

    @property
    def is_single(self) -> bool:
        """If so, it is sent as any job is."""
        return len(self.jobs) == 1

    @property
    def lanes(self) -> int:
        return min(self.most_lanes, len(self.units))

    @property
    def resources(self) -> dict[str, Any]:
        asked = dict(self.lead.resources.items())
        return asked | {key: asked[key] * self.lanes for key in ADDED_UP if asked.get(key)}

    @property
    def request(self) -> str:
        return repr(sorted(self.resources.items()))

    def seats(self) -> dict[Any, PlaceInPack | None]:
        """By job."""
        if self.is_single:
            return {self.lead: None}
        runs, lanes = len(self.jobs), self.lanes
        return {
            job: PlaceInPack(pack=self.name, runs=runs, is_first=turn < lanes)
            for turn, unit in enumerate(self.units)
            for job in unit
        }

    def plan(self) -> dict[str, Any]:
        """What its job is told."""
        return {"lanes": self.lanes, "units": [list(map(job_id, unit)) for unit in self.units]}

    def drop(self, job: Any) -> None:
        left = ([mate for mate in unit if mate is not job] for unit in self.units)
        self.units = list(filter(None, left))


def lanes_for(runs_per_gpu: int | None, runs_per_job: int | None, has_gpu: bool) -> int:
    lanes = (has_gpu and runs_per_gpu) or 1
    return min(lanes, runs_per_job or lanes)


def of_lanes(lanes: int) -> str:
    """What to add to a refusal."""
    return f" The job asks for the threads and memory of {lanes} (`runs_per_gpu`)." * (lanes > 1)


class Candidate:
    """A ready job. Nothing of it is read until it matters, and then only once."""

    def __init__(self, job: Any, sends_packs: bool, crowds: dict[Any, int]) -> None:
        self.job, self._sends_packs, self._crowds = job, sends_packs, crowds
        self._folder = folder_of_job(Path.cwd(), job_id(job))

    @cached_property
    def record(self) -> Job | None:
        with suppress(OSError):
            return self._folder.read_job() if self._sends_packs else None
        return None

    @cached_property
    def sent_as(self) -> str | None:
        """The pack or job in which an earlier call has left it."""
        if not (record := self.record) or record.ended:
            return None
        return record.seat["pack"] if record.seat else self._folder.id

    @cached_property
    def crowd(self) -> int | None:
        """The fewest runs with which it has died as one, perhaps for lack of memory."""
        sizes = [self._crowds[self.job]] if self.job in self._crowds else []
        if (record := self.record) and record.seat and record.verdict == "crowded":
            sizes.append(record.seat["runs"])
        with suppress(OSError):
            attempts = self._folder.read_attempts() if self._together else []
            if attempts and attempts[-1].seeds and attempts[-1].fault == "killed":
                sizes.append(len(attempts[-1].seeds))
        if not sizes:
            return None
        self._crowds[self.job] = min(sizes)
        return min(sizes)

    @cached_property
    def together(self) -> tuple[str, int] | None:
        """A key, and the most seeds for its process: half of any number that has died as one."""
        if not (self._together and self.crowd):
            return self._together
        key, most = self._together
        return key, min(most, math.ceil(self.crowd / 2))

    @cached_property
    def _together(self) -> tuple[str, int] | None:
        with suppress(UserError, OSError):  # its runner meets the same, and reports it
            return None if self.sent_as else self._folder.together
        return None

    @property
    def takes_mates(self) -> bool:
        """Whether other units may share its job. Only alone does the culprit of a crowd show."""
        return not (self.sent_as or self.crowd)

    @cached_property
    def asked(self) -> dict[str, Any]:
        self.job.reset_params_and_resources()
        return dict(self.job.resources.items())

    @cached_property
    def kind(self) -> Hashable:
        conda = self.job.conda_env
        return repr(sorted(self.asked.items())), conda and conda.address, self._sends_packs

    @property
    def lanes(self) -> int:
        asked = self.asked
        has_gpu = bool(asked.get("gpu")) or "gpu" in str(asked.get("gres"))
        return lanes_for(asked.get("runs_per_gpu"), asked.get("runs_per_job"), has_gpu)

    @property
    def most_in_a_pack(self) -> int:
        if not self._sends_packs or (self.asked.get("nodes") or 1) > 1:
            return 1
        return int(self.asked.get("runs_per_job") or self.lanes)


class Packer:
    def __init__(self, sends_packs: bool) -> None:
        """Without `sends_packs`, it forms only units."""
        self._sends_packs = sends_packs
        self._candidates: dict[Any, Candidate] = {}
        self._crowds: dict[Any, int] = {}  # by job; they outlast its candidates

    def pack(self, chosen: list[Any], ready: Collection[Any], idle: int) -> dict[Any, Pack]:
        """By lead. A chosen job may join another's pack. `idle` slots are free besides theirs."""
        pool, slots = _Pool(ready, self._candidate), idle + len(chosen)
        packs: dict[Any, Pack] = {}
        for job in sorted(chosen, key=_urgency):
            if job not in pool.taken:
                packs[job] = pack = self._gather(job, pool, slots - len(packs))
                pool.taken.update(pack.jobs)
        for job in pool.taken:  # by its next try, anything may have changed
            self._candidates.pop(job, None)
        return packs

    def _gather(self, job: Any, pool: "_Pool", slots: int) -> Pack:
        if job.name not in PACKED_RULES:
            return Pack([[job]])
        lead = self._candidate(job)
        if lead.sent_as:
            mates = pool.sent_as(lead.sent_as) if lead.record and lead.record.seat else [job]
            return Pack([[mate] for mate in mates], lead.lanes)
        if (most := lead.most_in_a_pack) == 1 or not lead.takes_mates:
            return Pack([pool.unit(lead, without=())])
        share = math.ceil(pool.left / slots)
        if max(LEAST_SHARE * most, 2 * lead.lanes) <= share < most:
            most = share
        units = list(islice(self._units_like(lead, pool), 2 * most))
        # The last two packs share what is left evenly.
        count = len(units) if len(units) <= most else math.ceil(len(units) / 2)
        return Pack(units[:count], lead.lanes)

    def _units_like(self, lead: Candidate, pool: "_Pool") -> Iterator[list[Any]]:
        seen: set[Any] = set()
        for other in chain([lead], pool.candidates()):
            if other.job not in seen and other.kind == lead.kind and other.takes_mates:
                seen.update(unit := pool.unit(other, without=seen))
                yield unit

    def _candidate(self, job: Any) -> Candidate:
        if job not in self._candidates:
            sends_packs = self._sends_packs and not job.is_local
            self._candidates[job] = Candidate(job, sends_packs, self._crowds)
        return self._candidates[job]


class _Pool:
    """All that are ready at one turn of the scheduler, not only those that it has weighed."""

    def __init__(self, ready: Collection[Any], candidate: Callable[[Any], Candidate]) -> None:
        self._ready, self._candidate = ready, candidate
        self.taken: set[Any] = set()

    @property
    def left(self) -> int:
        return len(self._ready) - len(self.taken)

    def candidates(self) -> Iterator[Candidate]:
        return (self._candidate(job) for job in self._in_order if job not in self.taken)

    def unit(self, first: Candidate, without: Collection[Any]) -> list[Any]:
        if not first.together:
            return [first.job]
        seeds, (_, most) = self._seeds[first.together], first.together
        free = (job for job in seeds if job not in self.taken and job not in without)
        return [first.job, *islice((job for job in free if job is not first.job), most - 1)]

    def sent_as(self, name: str) -> list[Any]:
        return self._sent[name]

    @cached_property
    def _in_order(self) -> list[Any]:
        return sorted((job for job in self._ready if job.name in PACKED_RULES), key=_urgency)

    @cached_property
    def _seeds(self) -> dict[Hashable, list[Any]]:
        return self._by(lambda candidate: candidate.together)

    @cached_property
    def _sent(self) -> dict[Hashable, list[Any]]:
        return self._by(lambda candidate: candidate.sent_as)

    def _by(self, key: Callable[[Candidate], Hashable]) -> dict[Hashable, list[Any]]:
        groups = defaultdict(list)
        for candidate in self.candidates():
            groups[key(candidate)].append(candidate.job)
        return groups


def _urgency(job: Any) -> Any:
    return -job.priority
