"""The work that a call has left, and how long the backend takes over it."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, NamedTuple

from snakemake.utils import available_cpu_count

from rlgrid.backends.patches.defaults import limits_as_typed
from rlgrid.backends.resources import RuleResources, machine_memory_mb
from rlgrid.cost.like_runs import LikeRuns, Price
from rlgrid.runner.devices import gpus
from rlgrid.runs.run import Run, model_folder
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy
from rlgrid.study.evaluations import EvaluationStatus
from rlgrid.words import counted

CALL_SECONDS = 3  # to plan and to write the report


class Work(NamedTuple):
    """What is left of a run, or an evaluation of it."""

    run: Run
    price: Price | None  # None if there is no run to go by
    kind: Literal["run", "trial", "evaluation"] = "run"  # a trial is a full run of the budget


class Request(NamedTuple):
    cpus: int
    gpus: float
    load: float  # its share of all that may run at once


class Capacity:
    """What may run at once: on a cluster so many jobs, and here what this machine holds."""

    def __init__(self, workflow: Any, resources: RuleResources) -> None:
        self._resources = resources
        self._given_cores, self._jobs = limits_as_typed()
        self._cores = self._given_cores or available_cpu_count()
        self._memory = workflow.global_resources.get("mem_mb").value or machine_memory_mb()
        self._requests: dict[str, Request] = {}

    def __str__(self) -> str:
        if self._jobs:
            return f"with {counted(self._jobs, 'job')} at once, and no wait in the queue"
        if any(request.gpus for request in self._requests.values()):
            return f"on {counted(self._devices, 'GPU')}"
        return f"on {counted(self._cores, 'core')}"

    def request(self, run: Run) -> Request:
        if (key := repr(run.resources)) not in self._requests:
            self._requests[key] = self._request(run)
        return self._requests[key]

    def _request(self, run: Run) -> Request:
        threads, devices = (self._resources.of(run, key) for key in ("threads", "gpus"))
        sharing = (devices and self._resources.of(run, "runs_per_gpu")) or 1
        share = devices / sharing
        if self._jobs:
            return Request(threads * run.nodes, share * run.nodes, 1 / self._jobs / sharing)
        loads = [run.resources.get("mem", 0) / self._memory]
        if devices:
            loads.append(share / self._devices)
        if self._given_cores or not devices:  # or else the backend adds cores to fill its GPUs
            threads = min(threads, self._cores)
            loads.append(threads / self._cores)
        return Request(threads, share, min(1, max(loads)))

    @cached_property
    def _devices(self) -> int:
        return len(gpus.visible_devices()) or 1


class Cost(NamedTuple):
    cpu_seconds: float
    gpu_seconds: float
    bytes: float
    seconds: float  # to the end


def cost_of(stages: Iterable[list[Work]], capacity: Capacity) -> Cost:
    """Add up the work that has a price. Each stage begins once the one before has ended."""
    cpu = gpu = size = 0.0
    seconds = float(CALL_SECONDS)
    for stage in stages:
        priced = [(work, work.price, capacity.request(work.run)) for work in stage if work.price]
        cpu += sum(price.seconds * request.cpus for _, price, request in priced)
        gpu += sum(price.seconds * request.gpus for _, price, request in priced)
        size += sum(price.bytes for _, price, _ in priced)
        seconds += _play(priced)
    return Cost(cpu, gpu, size, seconds)


def _play(stage: list[tuple[Work, Price, Request]]) -> float:
    """Start each in turn as soon as it fits, and after its parent. Return when the last ends."""
    running: list[tuple[float, float]] = []  # a heap of ends, each with its load
    ends: dict[str | None, float] = {}
    now = load = 0.0
    for work, price, request in sorted(stage, key=lambda entry: bool(entry[0].run.parent_id)):
        now = max(now, ends.get(work.run.parent_id, 0))
        while running and load + request.load > 1 + 1e-9:
            end, freed = heapq.heappop(running)
            now, load = max(now, end), load - freed
        ends[work.run.id] = now + price.seconds
        heapq.heappush(running, (now + price.seconds, request.load))
        load += request.load
    return max((end for end, _ in running), default=0)


def runs_left(statuses: Iterable[Status], like: LikeRuns) -> Iterator[Work]:
    """Yield what is left of each run. Trials are left to `tunings_left`."""
    for status in statuses:
        run = status.run
        if run.trial:
            continue
        if price := like.price(run):
            goes_on = status.state == "running" or run.trainer["resume"] == "continue"
            done = max(status.fraction if goes_on else 0, (run.extend_from or 0) / (run.steps or 1))
            price = price._replace(seconds=price.seconds * (1 - done))
        yield Work(run, price)


def in_seed_groups(works: list[Work]) -> list[Work]:
    """Charge a process of several seeds once, to the first of them."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, work in enumerate(works):
        if "seeds_per_process" in work.run.trainer:
            groups[work.run.env, work.run.label].append(index)
    works = list(works)
    for indices in groups.values():
        size = min(len(indices), works[indices[0]].run.trainer["seeds_per_process"])
        for place, index in enumerate(indices):
            if price := works[index].price:
                seconds = 0 if place % size else price.seconds
                is_rough = price.is_rough or price.seeds != size
                works[index] = works[index]._replace(price=Price(seconds, price.bytes, is_rough))
    return works


def tunings_left(study: ResolvedStudy, like: LikeRuns) -> Iterator[Work]:
    for tuned in study.tuned:
        for _ in range(0 if tuned.done else math.ceil(tuned.tuning.budget - tuned.spent)):
            for run in tuned.tuning.templates:
                price = like.price(run)
                yield Work(run, price and price._replace(is_rough=True), "trial")


def evaluations_left(
    to_do: Iterable[tuple[Run, str]], evaluated: list[EvaluationStatus]
) -> Iterator[Work]:
    """Yield each (run, name of an evaluation), priced by that evaluation of the other seeds."""
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for status, name, folder, outcome in evaluated:
        known = seconds[model_folder(status.run.id), name]
        if folder and outcome.means and len(known) < 3:
            known += [attempt.seconds for attempt in folder.read_attempts()[-1:]]
    for run, name in to_do:
        known = seconds[model_folder(run.id), name]
        yield Work(run, Price(fmean(known), 0, False) if known else None, "evaluation")
