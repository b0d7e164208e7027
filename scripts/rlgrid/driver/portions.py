"""A large study reaches Snakemake in portions, so that its first run need not wait for its last.

Snakemake plans all of its jobs again for each portion. So each is as large as all before it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from rlgrid.driver.plan import Plan
from rlgrid.runs.status import LIVE, Status

FIRST = 1000  # runs; a study with no more than twice as many goes in whole


def put_off(plan: Plan) -> None:
    """All but the first portion."""
    if len(plan.to_train) <= 2 * FIRST or not plan.study.is_settled or plan.study.seeding:
        return
    ahead, kinds = 0, set()
    for mates in _by_process(sorted(plan.to_train, key=lambda s: -plan.rank(s.run.id))):
        # One of each goes first: Snakemake builds conda environments only before its first job.
        kind = mates[0].run.trainer["name"]
        if ahead >= FIRST and kind in kinds and not any(map(_is_under_way, mates)):
            plan.later |= {status.run.id: ahead for status in mates}
        kinds.add(kind)
        ahead += len(mates)


def is_due(plan: Plan, started: int) -> bool:
    """Early enough for the scheduler to have its usual choice, and for packs to be full."""
    return _given(plan) - started < FIRST / 2


def release(plan: Plan) -> None:
    end = 2 * _given(plan)
    for run in [run for run, ahead in plan.later.items() if ahead < end]:
        del plan.later[run]
        with suppress(OSError):  # a full disk fails the run when it starts, and not the call
            plan.write_missing_folder(run)


def _given(plan: Plan) -> int:
    return len(plan.to_train) - len(plan.later)


def _by_process(statuses: list[Status]) -> Iterable[list[Status]]:
    """Seeds that can share one must be ready at the same time."""
    seen, processes = Counter[tuple[str, str]](), defaultdict(list)
    for status in statuses:
        cell = status.run.env, status.run.label
        processes[cell, seen[cell] // status.run.trainer.get("seeds_per_process", 1)].append(status)
        seen[cell] += 1
    return processes.values()


def _is_under_way(status: Status) -> bool:
    return status.state in LIVE or bool(status.job and not status.job.ended)
