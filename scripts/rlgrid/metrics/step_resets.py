"""Finding why one writer's steps go back within an attempt: a phase, a resume, or disorder."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rlgrid.metrics.attempts import LoggedAttempt, StepReset
from rlgrid.metrics.log import BeganAgain, Log, MetricsError, Settings
from rlgrid.metrics.origins import MERGE_ADVICE
from rlgrid.metrics.series import MetricSeries, Rows
from rlgrid.metrics.step_ranges import StepRange, counts_from_start


class ResolvedResets(NamedTuple):
    resets: list[StepReset]
    reached: int | None = None  # the highest step after the last reset, as logged
    has_resume: bool = False


def resolve_resets(
    series: MetricSeries,
    source: str,
    attempt: LoggedAttempt,
    log: Log,
    phase_lengths: Sequence[int] = (),
    resumed_count: str | None = None,
) -> ResolvedResets:
    """Find the step resets in one writer's values of a metric, and apply them to `series`.

    Raise MetricsError if the count overflows, or restarts for no known reason. `phase_lengths` are
    given if the returns have shown them. `resumed_count` overrides the setting of that name.
    """
    settings = log.settings
    steps, serials, _ = series.as_written() if series.may_go_back() else Rows.empty()
    falls = [index for index, (a, b) in enumerate(pairwise(steps), 1) if b < a]
    _refuse_overflow(series, steps, falls, source, settings)
    if not falls:
        return ResolvedResets([])

    # A rewritten file has lost the marks of its resumes.
    is_rewritten = source in attempt.rewritten
    resumes = len(attempt.unmarked_resumes) + (len(log.resumes) if is_rewritten else 0)
    # More falls than resumes come from processes that share the file.
    resume_falls = falls if len(falls) <= resumes + attempt.allowed_falls else []
    has_resume = bool(resume_falls and resumes)
    may_have_loaded = is_rewritten or any(found is not False for found in attempt.unmarked_resumes)
    mode = "as_logged"
    if has_resume and may_have_loaded:
        mode = resumed_count or settings["resumed_count"]
    restarts = set(falls if len(falls) == len(phase_lengths) else _restarts(steps))

    resets = []
    lengths = iter(phase_lengths)
    offset = phase_start = 0
    for index in sorted(restarts.union(resume_falls)):
        reset = StepReset(serials[index - 1], serials[index], steps[index - 1] + offset)
        if index in restarts and (settings["phases"] == "add" or mode == "from_zero"):
            reset = reset._replace(phase_length=next(lengths, max(steps[phase_start:index])))
            offset += reset.phase_length
            phase_start = index
        elif index in restarts and not has_resume:
            if settings["merge"] == "all":
                continue
            position = attempt.falls.get(serials[index], [source])[0]
            raise MetricsError(
                f"at {position}, {settings['step']!r} falls from {steps[index - 1]:,} to "
                f"{steps[index]:,} and counts up again. If these are phases of one training, "
                "`metrics.phases: add` adds their steps up. If they are seeds, let each "
                "process train one, given by {seed}, or give each a folder, by {seeds} and "
                "{work_dirs}. " + MERGE_ADVICE
            )
        elif index in restarts and mode == "check" and _counts_from_start(steps, index):
            raise BeganAgain(steps[index])
        elif steps[index] == 0 and not _counts_from_start(steps, index):
            resumed_at = next((step + offset for step in steps[index:] if step), None)
            reset = reset._replace(logs_step_0=True, resumed_at=resumed_at)
        else:
            reset = reset._replace(resumed_at=steps[index] + offset)
        reset.apply(series)
        resets.append(reset)

    if offset:
        return ResolvedResets(resets, max(steps[phase_start:]), has_resume)
    if resume_falls:
        return ResolvedResets(resets, max(steps[resume_falls[-1] :]), has_resume)
    return ResolvedResets(resets)


def _refuse_overflow(
    series: MetricSeries, steps: Sequence[int], falls: list[int], source: str, settings: Settings
) -> None:
    """Raise MetricsError if a 32-bit count, with or without a sign, has wrapped around."""
    scale = settings["scale"]
    lowest = min((chunk.low for chunk in series.chunks), default=0)
    wrapped = [lowest] if lowest < -(2**30) * scale else []
    if settings["phases"] == "one":
        wrapped += [
            steps[i] for i in falls if 3 * 2**30 < (steps[i - 1] - steps[i]) / scale <= 2**32
        ]
    if wrapped:
        raise MetricsError(
            f"{source}: {settings['step']!r} falls to {wrapped[0]:,}, as a 32-bit count does when "
            "it overflows. Name a smaller count in `metrics.step`, such as the updates, and its "
            "size in `metrics.scale`. If the log has none, the trainer needs a wider one."
        )


def _restarts(steps: Sequence[int]) -> list[int]:
    """Return the indexes at which the steps fall to their beginning, and climb from there.

    Processes that share a file also step back, but all along, or only for a row or two.
    """
    halvings = []  # each with its index, and the highest step before
    high = steps[0]
    disorder = 0  # the deepest of the other falls
    for index, step in enumerate(steps):
        if step < high and 2 * step <= high:
            halvings.append((index, high))
            high = step
        else:
            disorder = max(disorder, high - step)
            high = max(high, step)
    top = max(steps)
    deep = [
        (i, high) for i, high in halvings if high - steps[i] >= 3 * disorder and 50 * high > top
    ]
    return [
        index
        for (index, high), (end, _) in pairwise([*deep, (len(steps), 0)])
        if _climbs(steps[index:end], high)
    ]


def _climbs(steps: Sequence[int], high: int) -> bool:
    """Return whether `steps` rise gradually towards `high`, instead of leaping back to it."""
    above = next((index for index, step in enumerate(steps) if step > high), len(steps))
    gap = max((b - a for a, b in pairwise(steps[:above])), default=0)
    leap = steps[above] - steps[above - 1] if above < len(steps) else 0
    return gap > 0 and leap <= max(gap, (high - steps[0]) / 2)


def _counts_from_start(steps: Sequence[int], index: int) -> bool:
    """Return whether the steps from `index` on look like a fresh start, and not like a resume."""
    earlier, later = StepRange(), StepRange()
    for position, step in enumerate(steps):
        (earlier if position < index else later).add(step)
    return counts_from_start(later, [earlier])
