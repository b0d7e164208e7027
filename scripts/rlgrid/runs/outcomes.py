"""Which way is up on an env, and what a diverged run counts as there."""

from collections.abc import Iterable

References = tuple[float, float]  # the scores that map to 0 and 1
MARGIN = 0.01  # of the env's range


def direction(references: References | None) -> int:
    """-1 where less is better, as for a cost."""
    return -1 if references and references[0] > references[1] else 1


def worst_outcome(scores: Iterable[float], references: References | None) -> float:
    """Worse than each of an env's finite `scores`, so that diverging never ties with finishing.

    The worst of them would not do: it may be the diverging model's own, and an excellent one.
    """
    sign = direction(references)
    merits = [sign * score for score in scores]
    if references:
        low, high = (sign * reference for reference in references)
        return sign * min([low, *(merit - MARGIN * (high - low) for merit in merits)])
    if not merits:
        return 0.0
    least = min(merits)
    return least - (abs(least) or MARGIN * max(merits) or 1)
