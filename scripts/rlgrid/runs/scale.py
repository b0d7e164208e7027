"""Which way is up for a metric on an env, and what a diverged run counts as there."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

References = tuple[float, float]  # the scores that map to 0 and 1
RETURN = "return"  # the metric that every study has
MARGIN = 0.01  # of the env's range


class Scale(NamedTuple):
    references: References | None = None
    sign: int = 1  # -1 where less is better, as for a cost

    @staticmethod
    def of(references: References | None, lower_is_better: bool = False) -> "Scale":
        if references and (lower_is_better or references[0] > references[1]):
            return Scale((max(references), min(references)), -1)
        return Scale(references, -1 if lower_is_better else 1)

    def worst(self, scores: Iterable[float]) -> float:
        """Return the score that a diverged run counts as: worse than all finite `scores`.

        It is the lower reference, or MARGIN below the worst score if that is lower. Without
        references, it is the worst score less its own size. That score itself may be excellent.
        """
        merits = [self.sign * score for score in scores]
        if self.references:
            low, high = (self.sign * reference for reference in self.references)
            return self.sign * min([low, *(merit - MARGIN * (high - low) for merit in merits)])
        if not merits:
            return 0.0
        least = min(merits)
        return self.sign * (least - (abs(least) or MARGIN * max(merits) or 1)) + 0.0  # not -0.0


Scales = Callable[[str], Scale]  # by env
