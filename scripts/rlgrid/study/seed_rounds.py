"""How far a study with `seeds: {min, max}` has come in adding seeds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rlgrid.words import counted, listed


@dataclass(frozen=True)
class SeedRounds:
    """The rounds of seeds so far. The fields below `settled` are from the latest finished round."""

    least: int
    most: int
    seeds: dict[str, int]  # how many each model gets so far, by its label
    settled: bool  # no more seeds will be asked for
    leader: str | None = None  # None also if there is nothing to compare
    undecided: tuple[str, ...] = ()  # the models not clearly behind the leader, best first
    dropped: tuple[str, ...] = ()  # those that were behind in an earlier round, and still are
    unjudged: tuple[str, ...] = ()  # those without the metric, or published without their seeds

    @property
    def rounds(self) -> list[int]:
        """The number of seeds after each round. Raising `most` changes only the last of them."""
        counts = [self.least]
        while counts[-1] < self.most:
            counts.append(min(next_round(counts[-1]), self.most))
        return counts

    @property
    def reached(self) -> int:
        """The number of seeds in the present round, or in the last."""
        return max(self.seeds.values())

    def describe(self, label: Callable[[str], str] = str) -> str:
        """Say which round is training, or why no more follow. `label` gives a model's name."""
        sentences = [self._describe_end(label) if self.settled else self._describe_round()]
        if dropped := [f"{label(m)} at {self.seeds[m]}" for m in self.dropped if m in self.seeds]:
            sentences.append(f"Dropped as clearly behind: {listed(dropped)}.")
        if self.unjudged:
            sentences.append(f"Not judged: {listed(map(label, self.unjudged))}.")
        return " ".join(sentences)

    def _describe_round(self) -> str:
        total = len(self.rounds)
        later = [str(count) for count in self.rounds if count > self.reached]
        seeds = counted(self.reached, "seed")
        text = f"Round {total - len(later)} of at most {total} goes to {seeds}."
        more = f" While the lead is undecided, more follow: {', '.join(later)}." if later else ""
        return text + more

    def _describe_end(self, label: Callable[[str], str]) -> str:
        seeds = counted(self.reached, "seed")
        if self.leader is None:
            return f"Stopped at {seeds}: there is nothing to compare."
        leader = label(self.leader)
        if not self.undecided:
            return f"Stopped at {seeds} of at most {self.most}: the lead of {leader} is decided."
        undecided = f"{leader} is undecided against {listed(map(label, self.undecided))}"
        if self.reached < self.most:
            return f"Stopped at {seeds}: {undecided}, but published models get no more seeds."
        return f"Stopped at the limit of {seeds}: {undecided}."


def next_round(seeds: int) -> int:
    return math.ceil(seeds * 4 / 3)  # the number of seeds after it: each round adds a third
