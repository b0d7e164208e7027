"""Returns that `path` matches, but that are not one run's one curve."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from rlgrid.metrics.log import MetricsError, listed

SEED_NAMES = ("seed", "run_seed", "config.seed")
MODE_NAMES = ("mode", "phase", "split", "stage", "type")
FLAG_NAMES = ("eval", "is_eval", "evaluation", "train", "is_train", "training", "is_training")
NAMES = {*SEED_NAMES, *MODE_NAMES, *FLAG_NAMES}
MOST_SEEDS = 2000  # beyond that, they are the seeds of episodes
PURPOSE = re.compile(r"train|eval|(?<![a-z])(?:test|valid|val(?![a-z])|holdout)")
MERGE = "If they do belong in one curve, set `metrics.merge: all`."


class Mixture:
    """The rows with a return, of one attempt."""

    def __init__(self) -> None:
        self._seeds: dict[str, Counter[str]] = defaultdict(Counter)
        self._shared_step: set[str] = set()  # the sources where two seeds follow at one step
        self._modes: dict[str, set[str]] = defaultdict(set)
        self._previous: tuple[str, int] | None = None

    def add(self, source: str, step: int, values: Mapping[str, Any]) -> None:
        seeds = self._seeds[source]
        if NAMES.isdisjoint(values):
            return
        for name in MODE_NAMES:
            if isinstance(mode := values.get(name), str) and PURPOSE.match(mode.lower()):
                self._modes[name].add(mode[:40])
        for name in FLAG_NAMES:
            if (flag := str(values.get(name)).lower()) in ("true", "false"):
                self._modes[name].add(flag)
        for name in SEED_NAMES:
            if (seed := values.get(name)) not in (None, "") and len(seeds) <= MOST_SEEDS:
                if self._previous == (source, step):
                    self._shared_step.add(source)
                seeds[f"{seed!s:.40}"] += 1
                self._previous = source, step
                return

    def check(self) -> None:
        for source, seeds in self._seeds.items():
            # An episode's own seed comes once, and at a step of its own.
            recur = seeds.total() >= 2 * len(seeds) or (
                source in self._shared_step and len(seeds) == seeds.total() <= 100
            )
            if 1 < len(seeds) <= MOST_SEEDS and recur:
                raise MetricsError(
                    f"{source} holds the returns of several seeds ({listed(seeds)}), which would "
                    "count as one run. Let each process train one seed, given by {seed}. " + MERGE
                )
        for name, modes in self._modes.items():
            if len(modes if name in FLAG_NAMES else set(map(_kind, modes))) > 1:
                raise MetricsError(
                    f"the returns in {listed(self._seeds)} are of more than one {name!r} "
                    f"({listed(modes)}). Choose one, as in `metrics.where: "
                    f"{{{name}: {min(modes)}}}`. {MERGE}"
                )
        kinds = {_kind(source): source for source in reversed(self._seeds)}
        if len(kinds) > 1:
            one, other, *_ = sorted(kinds.values())
            raise MetricsError(
                f"both {one} and {other} hold returns, but seem not to be of equal workers, as "
                f"with training and evaluation. Let `metrics.path` choose among them. {MERGE}"
            )


def _kind(source: str) -> tuple[int, frozenset[str]]:
    """Equal workers write equally deep in work/, and under names that state the same purpose."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", source.partition("tfevents.")[0]).lower()
    return source.count("/"), frozenset(PURPOSE.findall(words))
