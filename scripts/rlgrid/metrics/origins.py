"""Telling a row's worker, seed and purpose, and refusing returns that are not one curve."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from rlgrid.metrics.log import Log
from rlgrid.metrics.records import MOST_CHOICES, MetricsError, Values, label
from rlgrid.words import listed


def _with_capitalized(*names: str) -> list[str]:
    return [*names, *map(str.capitalize, names)]


SEED_NAMES = _with_capitalized(
    "seed", "run_seed", "config.seed", "seed_id", "seed_idx", "seed_index"
)
MODE_NAMES = _with_capitalized("mode", "phase", "split", "stage", "type", "kind", "event", "tag")
FLAGS = ("eval", "evaluation", "test", "train", "training")
FLAG_NAMES = _with_capitalized(*FLAGS, *(f"is_{flag}" for flag in FLAGS))
LABEL_NAMES = frozenset([*MODE_NAMES, *FLAG_NAMES])
SEED_AND_LABEL_NAMES = {*SEED_NAMES, *LABEL_NAMES}
WORKER_NAMES = ("worker", "worker_id", "actor", "actor_id", "rank", "env_index", "env_idx")
YES, NO = {"true", "1"}, {"false", "0", ""}
MOST_LABELS = 100
MOST_SEEDS = 2000  # beyond that, they are the seeds of episodes
PURPOSE = re.compile(r"train|(?<!i)eval|(?<![a-z])(?:test|valid|val(?![a-z])|holdout)")
SEED_IN_PATH = re.compile(r"seed[-_=]?(\d+)(?!.*monitor\.csv)", re.I)  # a monitor's is an env's
NUMBERED_WORKER = re.compile(r"(env|worker|actor|rank|process)?[-_]?\d+", re.I)
ONE_SEED_ADVICE = (
    "Let each process train one seed, given by {seed}; or give it {seeds} and {work_dirs}, and "
    "let it log each seed to that seed's folder."
)
MERGE_ADVICE = "If they do belong in one curve, set `metrics.merge: all`."


def worker_of(values: Values) -> str:
    """Return the worker that a row names, or "". A float, such as an `actor` loss, is none."""
    for name in WORKER_NAMES:
        if name in values and "." not in (worker := f"{values[name]!s:.40}"):
            return worker
    return ""


def purpose_of(values: Values, return_name: str) -> frozenset[str]:
    """Return what a row's labels say that it is for, such as {"eval"}. Training is empty."""
    purpose = frozenset[str]()
    for name in LABEL_NAMES.intersection(values):
        if name != return_name:
            purpose |= _purpose_in_label(name, label(values[name])[:40])
    return purpose


@lru_cache(maxsize=4096)
def _purpose_in_label(name: str, text: str) -> frozenset[str]:
    """Return the purpose in one label. `is_eval: true` and `train: false` both give {"eval"}."""
    if name in FLAG_NAMES:
        if "train" in name.lower():
            return frozenset(["eval"] if text and text in NO else [])
        text = name.lower() if text in YES else ""
    return _purpose_in(text)


def _purpose_in(text: str) -> frozenset[str]:
    return frozenset(PURPOSE.findall(text)) - {"train"}


class MixedReturnsCheck:
    """Is shown one attempt's rows with a return, and refuses them if they are not one curve."""

    def __init__(self, return_name: str) -> None:
        self._return_name = return_name
        self._names = LABEL_NAMES - {return_name}
        self._rows = 0
        self._seeds: dict[str, Counter[str]] = defaultdict(Counter)  # by source, even without seeds
        self._shared_step: set[str] = set()  # the sources where two seeds follow at one step
        self._labels: dict[str, Counter[str]] = defaultdict(Counter)
        self._previous: tuple[str, int] | None = None

    def add(self, source: str, step: int, values: Values) -> None:
        seeds = self._seeds[source]
        self._rows += 1
        if SEED_AND_LABEL_NAMES.isdisjoint(values):
            return
        for name in self._names.intersection(values):
            labels = self._labels[name]
            text = label(values[name])[:40]
            if text and (text in labels or len(labels) < MOST_LABELS):
                labels[text] += 1
        for name in SEED_NAMES:
            seed = values.get(name)
            if seed not in (None, "") and len(seeds) <= MOST_SEEDS:
                if self._previous == (source, step):
                    self._shared_step.add(source)
                seeds[f"{seed!s:.40}"] += 1
                self._previous = source, step
                return

    def check(self) -> None:
        for source, seeds in self._seeds.items():
            # These are runs' seeds if they come twice on average, or if a few share a step. An
            # episode's own seed comes once, and at a step of its own.
            recur = seeds.total() >= 2 * len(seeds) or (
                source in self._shared_step and len(seeds) == seeds.total() <= 100
            )
            if 1 < len(seeds) <= MOST_SEEDS and recur:
                raise MetricsError(
                    f"{source} holds the returns of several seeds ({listed(sorted(seeds))}), which "
                    f"would count as one run. {ONE_SEED_ADVICE} {MERGE_ADVICE}"
                )
        named = {found[1]: name for name in self._seeds if (found := SEED_IN_PATH.search(name))}
        if len(named) > 1:
            raise MetricsError(
                f"{listed(named.values())} hold the returns of several seeds, which would count "
                f"as one run. {ONE_SEED_ADVICE} {MERGE_ADVICE}"
            )
        for name, counts in sorted(self._labels.items()):
            unlabelled = counts.total() < self._rows and len(counts) < MOST_LABELS
            labels = {*counts, ""} if unlabelled else set(counts)
            if _differ_in_purpose(name, labels):
                raise MetricsError(
                    f"the returns in {listed(self._seeds)} are of more than one {name!r} "
                    f"({listed(map(repr, sorted(labels)), MOST_CHOICES)}). Choose one, as in "
                    f"`metrics.where: {{{name}: {min(counts)}}}`. {MERGE_ADVICE}"
                )
        if series := series_of_tag(self._return_name, self._seeds):
            keys = listed(sorted(series), MOST_CHOICES)
            key = "mean" if "mean" in series else min(series)
            raise MetricsError(
                f"the returns are several series under one tag ({keys}), in folders of "
                f'their own. Choose one, as in `metrics.path: "**/*_{key}"`. {MERGE_ADVICE}'
            )
        kinds = {source_kind(source): source for source in reversed(self._seeds)}
        if len(kinds) > 1:
            one, other, *_ = sorted(kinds.values())
            raise MetricsError(
                f"both {one} and {other} hold returns, but seem not to be of equal workers, as "
                "with training and evaluation. Let `metrics.path` choose among them. "
                + MERGE_ADVICE
            )


def series_of_tag(tag: str, sources: Iterable[str]) -> set[str]:
    """Return {"min", "max"} if `add_scalars` wrote TAG_min/ and TAG_max/. Workers do not count."""
    folder = re.compile(rf"(?:^|/){re.escape(tag.replace('/', '_'))}_([^/]+)/[^/]*tfevents")
    keys = {found[1] for source in sources if (found := folder.search(source))}
    return keys if len(keys) > 1 and not all(map(NUMBERED_WORKER.fullmatch, keys)) else set()


def averaging_notes(name: str, sources: Collection[str], log: Log) -> list[str]:
    """Return a note that `sources` are averaged, unless it is certain that they make one curve."""
    if len(sources) < 2 or log.settings["merge"] == "all" or log.has_file_per_env:
        return []
    return [
        f"{name!r} is the mean over {len(sources)} files, which are taken for equal workers. "
        "`metrics.path` chooses among them, and `metrics.merge: all` confirms it."
    ]


def _differ_in_purpose(name: str, labels: set[str]) -> bool:
    """Return whether the labels under `name` mix purposes. Any unknown label means training."""
    if name in FLAG_NAMES:
        return bool(labels <= YES | NO and labels & YES and labels & NO)
    return len(set(map(_purpose_in, labels))) > 1


@lru_cache(maxsize=4096)
def source_kind(source: str) -> tuple[int, frozenset[str]]:
    """Return what the files of equal workers share: their depth, and the purpose in their path."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", source.partition("tfevents.")[0]).lower()
    return source.count("/"), frozenset(PURPOSE.findall(words))
