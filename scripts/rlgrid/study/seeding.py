"""How far a study with `seeds: {min, max}` has come in adding seeds."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

NAMED = 4  # models in a list


@dataclass(frozen=True)
class Seeding:
    """The fields below `settled` are what the latest look at a finished round found."""

    least: int
    most: int
    seeds: dict[str, int]  # how many each model gets so far, by its label
    settled: bool  # no further seeds will be asked for
    leader: str | None = None  # None also if there is nothing to compare
    undecided: tuple[str, ...] = ()  # the models of which it is not clearly ahead, best first
    dropped: tuple[str, ...] = ()  # those that were behind in an earlier round, and still are
    unjudged: tuple[str, ...] = ()  # those without the metric, or published without their seeds

    @property
    def rounds(self) -> list[int]:
        """The seeds after each. Only the last depends on `most`, so raising it keeps the others."""
        counts = [self.least]
        while counts[-1] < self.most:
            counts.append(min(next_round(counts[-1]), self.most))
        return counts

    @property
    def reached(self) -> int:
        """The seeds of the present round, or of the last."""
        return max(self.seeds.values())

    def describe(self, label: Callable[[str], str] = str) -> str:
        dropped = [f"{label(m)} at {self.seeds[m]}" for m in self.dropped if m in self.seeds]
        asides = {"Dropped as clearly behind": dropped, "Not judged": map(label, self.unjudged)}
        notes = (f"{title}: {some}." for title, names in asides.items() if (some := _some(names)))
        return " ".join([self._ending(label) if self.settled else self._round(), *notes])

    def _round(self) -> str:
        rounds, seeds = self.rounds, self.reached
        later = [str(count) for count in rounds if count > seeds]
        now = f"Round {len(rounds) - len(later)} of at most {len(rounds)} goes to {_seeds(seeds)}."
        return now + f" While the lead is undecided, more follow: {', '.join(later)}." * bool(later)

    def _ending(self, label: Callable[[str], str]) -> str:
        if self.leader is None:
            return f"Stopped at {_seeds(self.reached)}: there is nothing to compare."
        leader, seeds = label(self.leader), _seeds(self.reached)
        if not self.undecided:
            return f"Stopped at {seeds} of at most {self.most}: the lead of {leader} is decided."
        undecided = f"{leader} is undecided against {_some(map(label, self.undecided))}"
        if self.reached < self.most:
            return f"Stopped at {seeds}: {undecided}, but published models get no more seeds."
        return f"Stopped at the limit of {seeds}: {undecided}."


def next_round(seeds: int) -> int:
    return math.ceil(seeds * 4 / 3)


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count != 1)}"


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:NAMED]) + f" and {len(names) - NAMED:,} more" * (len(names) > NAMED)
