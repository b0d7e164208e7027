"""A finished run's extra metrics: whatever it logged besides its return."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.metrics import ExtraCurve, ExtraMetrics, has_logs, not_logged
from rlgrid.runs import attempt_logs, extra_file, scoring
from rlgrid.runs.extra_file import EARLIER_RULES
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run


class Series(NamedTuple):
    score: float | None  # by the trainer's `kind`; None if it is not finite
    points: list[tuple[int, float]]  # one per step, in order


def series(
    run: Run, folder: RunFolder, logged: Iterable[str], store: bool, unscored: bool = False
) -> dict[str, Series | str]:
    """Return the curve and score of each `logged` name, even the return's, or why there is none.

    With `store`, what had to be read from the logs is stored. With `unscored`, a metric that ceased
    long before the end gives its points, without a score.
    """
    names, scored = list(logged), run.trainer["metrics"]["return"]
    wanted = {name for name in names if name != scored}
    found = readings(run, folder, wanted, store) if wanted else {}
    return {
        name: _return(run, folder) if name == scored else _series(name, found[name], unscored)
        for name in names
    }


def logged_names(run: Run, folder: RunFolder) -> list[str]:
    """Return every name under which a finished run logged numbers, except its step counter."""
    known = extra_file.read(run, folder, ()) or _from_logs(run, folder, ())
    if isinstance(known, str) and (earlier := extra_file.read(run, folder, (), EARLIER_RULES)):
        return earlier.names
    return [run.trainer["metrics"]["return"]] if isinstance(known, str) else known.names


def readings(
    run: Run, folder: RunFolder, wanted: set[str], store: bool
) -> dict[str, ExtraCurve | str]:
    """Read from the stored file, or else the logs, or else a file that earlier rules wrote."""
    known = extra_file.read(run, folder, wanted)
    found = known.metrics if known else {}
    if not (unread := wanted - found.keys()):
        return found
    new = _from_logs(run, folder, unread)
    earlier = extra_file.read(run, folder, unread, EARLIER_RULES)
    if isinstance(new, ExtraMetrics):
        if earlier:  # the file of one metric may be gone while the returns are still there
            new.metrics.update({n: r for n, r in earlier.metrics.items() if n not in new.names})
        if store:
            extra_file.add(run, folder, new)
        return found | new.metrics
    for name in unread:
        found[name] = f"{name!r} is not stored, and {new}"
        if (listed := known or earlier) and name not in listed.names:
            found[name] = not_logged(name, listed.names)
    return found | earlier.metrics if earlier else found


def _from_logs(run: Run, folder: RunFolder, names: Collection[str]) -> ExtraMetrics | str:
    """Read the curves of `names`, and the list of all logged names, or return why that fails."""
    try:
        if not has_logs(folder.work, run.metrics):
            return "the run's logs are gone."
        curve = attempt_logs.curve_of(
            run, folder, attempt_logs.kept(folder.read_attempts()), also=names
        )
    except Exception as error:  # whatever the logs hold, the run stays finished
        return f"the run's logs cannot be read: {str(error).rstrip('.')}."
    if (result := scoring.stored_result(run, folder)) and result.steps != curve.last_step:
        return "the run's logs are no longer those that it was scored on."
    assert curve.extra
    return curve.extra


def _series(name: str, reading: ExtraCurve | str, unscored: bool) -> Series | str:
    if isinstance(reading, str):
        return reading
    if reading.ceased and not unscored:
        return (
            f"{name!r} ceased long before the run ended, so it has no final value. To score it on "
            "what came before, set `metrics.gaps: ignore`."
        )
    return Series(reading.score, list(zip(reading.steps, reading.values, strict=True)))


def _return(run: Run, folder: RunFolder) -> Series | str:
    try:
        result = scoring.stored_result(run, folder) or scoring.score(run, folder)[0]
        return Series(result.score, scoring.points(run, folder))
    except (UserError, OSError) as error:
        return str(error)
