"""The time and disk that a run will take, judged by finished runs like it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.files import disk_usage
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run, model_folder
from rlgrid.runs.status import Status

MOST_STORED = 50  # of a model's folders that are read


class Price(NamedTuple):
    seconds: float
    bytes: float
    is_rough: bool  # whether the runs behind it had other params or steps
    seeds: int = 1  # that shared the process whose time this is


class Finished(NamedTuple):
    run: Run
    result: Result
    folder: RunFolder


class LikeRuns:
    """Looks among the study's runs first, and then in results/, as for a quick try's."""

    def __init__(self, statuses: list[Status], root: Path) -> None:
        self._root = root
        self._finished: dict[Hashable, list[Finished]] = defaultdict(list)
        for status in statuses:
            if status.result and status.result.score is not None:  # a diverged one ends early
                for key in (_settings(status.run), _algo(status.run)):
                    self._finished[key].append(Finished(status.run, status.result, status.folder))
        self._stored = cache(self._read_stored)
        self._prices: dict[Hashable, Price | None] = {}

    def price(self, run: Run) -> Price | None:
        """Return the price of a whole run, or None if there is no run to go by."""
        if (key := _settings(run)) not in self._prices:
            self._prices[key] = self._find_price(run)
        return self._prices[key]

    def _find_price(self, run: Run) -> Price | None:
        if not (like := self._finished.get(_settings(run))):
            stored = self._stored(model_folder(run.id))
            like = [each for each in stored if _algo(each.run) == _algo(run)]
            like = like or self._finished.get(_algo(run), [])
            best = max((_likeness(each.run, run) for each in like), default=None)
            like = [each for each in like if _likeness(each.run, run) == best]
        if not like:
            return None
        return Price(
            fmean(_seconds_for(run, each) * _seeds(each) for each in like),
            disk_usage(like[0].folder.path_text),
            is_rough=(like[0].run.params, like[0].run.steps) != (run.params, run.steps),
            seeds=_seeds(like[0]),
        )

    def _read_stored(self, model: str) -> list[Finished]:
        return list(islice(self._finished_in(model), MOST_STORED))

    def _finished_in(self, model: str) -> Iterator[Finished]:
        for folder in RunFolder.find(self._root, f"{model}/*"):
            with suppress(UserError):
                if (result := folder.read_result()) and result.score is not None:
                    yield Finished(folder.read_run(), result, folder)


def _settings(run: Run) -> Hashable:
    return run.env, run.label, run.steps, run.trainer["name"]


def _algo(run: Run) -> Hashable:
    return run.env, run.algo, run.trainer["name"]


def _seeds(like: Finished) -> int:
    return len(like.result.provenance.get("seeds", [like.run.seed]))


def _likeness(other: Run, run: Run) -> tuple[bool, bool, int]:
    return other.steps == run.steps, other.params == run.params, other.steps or 0


def _seconds_for(run: Run, like: Finished) -> float:
    """Return the like run's time, with more or fewer steps at the pace of its second half.

    Its first half may hold imports, compiling or a warm-up, which a longer run pays only once.
    """
    result = like.result
    if not (run.steps and like.run.steps and result.steps) or run.steps == like.run.steps:
        return result.seconds
    share = run.whole_steps / like.run.whole_steps
    seconds_per_step = result.seconds / result.steps
    under_way = [sample for sample in result.pace if sample[1]]
    if under_way and (last := under_way[-1]) != (middle := under_way[(len(under_way) - 1) // 2]):
        seconds_per_step = min(seconds_per_step, (last[0] - middle[0]) / (last[1] - middle[1]))
    return result.seconds + (share - 1) * result.steps * seconds_per_step
