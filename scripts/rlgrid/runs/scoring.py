"""From a trainer's metrics to a result. Scoring again is cheap, and needs no new training."""

import csv
import hashlib
import json
import math
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError
from rlgrid.files import Damaged, again_if_stale, write_text
from rlgrid.metrics import DIVERGED, LATER_KEYS, Curve, count_that_ends_in, has_logs
from rlgrid.runs import attempt_logs, extensions, extra_file, formats
from rlgrid.runs.folder import CURVE, RunFolder
from rlgrid.runs.records import FORMAT, Attempt, Result
from rlgrid.runs.run import Run, canonical
from rlgrid.words import listed

# Every call reads every result.json, so only attempts.json lists all of some hundred packages.
MAIN_PACKAGES = {
    *("python", "rlgrid", "numpy", "torch", "jax", "tensorflow", "stable_baselines3"),
    *("gym", "gymnasium", "mujoco", "dm_control", "ale_py", "minigrid"),
}
OVERSHOOT = 1.4  # a trainer that logs this many times its `steps` is taken to count another unit
NOTEWORTHY_ROUNDING = 1.1
QUICK_TRY = "quick_try"
CRASHED = (
    f"The trainer crashed with NaN or infinity in its logs or its output, {DIVERGED}. If the "
    "crash had another cause, `rlgrid reset` trains it again."
)


class FellShort(UserError):
    """The trainer exited 0 well before its last step."""


class StoredResult(NamedTuple):
    result: Result
    place: Path  # of the result and its curve: the run's folder, or one in its scores/

    def curve_text(self) -> str | None:
        """Return the text of curve.csv, or None if the file is not the one that was written."""
        with suppress(OSError, ValueError):
            text = again_if_stale((self.place / CURVE).read_bytes).decode("ascii")
            if text.endswith("\n") and len(text) == self.result.sizes.get(CURVE, len(text)):
                return text
        return None


def find(run: Run, folder: RunFolder) -> StoredResult | None:
    """Return the stored result for the study's settings, or None if the run must be scored.

    One with older rules or a cut curve is returned only if the logs can give no new one.
    """
    wanted, outdated = scoring_settings(run), None
    for place in folder.score_places():
        result = folder.read_result(place)
        if result and QUICK_TRY in result.scoring and not run.is_quick_try:
            continue
        if result and formats.has_settings(result, wanted):
            if formats.has_current_rules(result) and _has_size(result, place / CURVE):
                return StoredResult(result, place)
            outdated = outdated or StoredResult(result, place)
    if not outdated or not has_logs(folder.work, run.metrics):
        return outdated
    if outdated.result.format == FORMAT and outdated.result.score is None:
        try:
            score(run, folder)
        except UserError:  # a divergence stands, and does not turn into a failure
            return outdated
    return None


def stored_result(run: Run, folder: RunFolder) -> Result | None:
    stored = find(run, folder)
    return stored.result if stored else None


def has_diverged(run: Run, folder: RunFolder) -> bool:
    result = stored_result(run, folder) or folder.read_result()
    return bool(result and result.score is None)


def is_stored(stored: StoredResult, run: Run, folder: RunFolder) -> bool:
    """Whether the result already lies where `store` would put it, so that need not be called."""
    if stored.place == folder.path:
        return _has_size(stored.result, folder.run_json)
    return folder.read_result() is not None and not _owns(run, folder)


def score(run: Run, folder: RunFolder, also: Collection[str] | None = None) -> tuple[Result, Curve]:
    """Score a run and the extra metrics `also`, writing nothing. Raises MetricsError, FellShort."""
    attempts, metrics = folder.read_attempts(), run.metrics
    kept = attempt_logs.kept(attempts)
    curve = attempt_logs.curve_of(run, folder, kept, also=also)
    final = curve.score(metrics["kind"])
    discarded = (attempt for attempt in attempts if attempt.outcome == "discarded")
    notes = curve.notes + [_restart_note(run, attempt) for attempt in discarded][:5]
    if why := _find_hidden_divergence(run, folder, kept, curve, final):
        final = math.nan
        notes.append(why)
    notes += formats.notes_on_refused_wrapper(run)
    said = folder.read_trainer_note()
    notes += extensions.notes(run, kept, curve.last_step, said)
    # If the trainer confirms its last step, an overshoot is a long rollout, not another unit.
    factor = 1 if said.get("step") == curve.last_step else _factor(run, curve.last_step)
    if factor != 1:
        notes.append(_factor_note(factor, metrics["scale"]))
    if math.isfinite(final):
        notes += [*_rounding_notes(run, curve), *_nan_notes(metrics, kept)]
    # Only a quick try may take such a result, so it is marked.
    leniency = {QUICK_TRY: True} if math.isfinite(final) and _is_short(run, curve) else {}
    result = Result(
        score=final if math.isfinite(final) else None,
        steps=curve.last_step,
        seconds=round(sum(attempt.seconds for attempt in kept), 2),
        attempts=len(attempts),
        pace=_joined_pace(kept, curve.last_step),
        commits=sorted({commit for attempt in kept if (commit := _commit(attempt))}),
        provenance=short_provenance(kept[-1]) if kept else {},
        trainer=said,
        scoring=scoring_settings(run) | leniency,
        code=list(dict.fromkeys(filter(None, (a.provenance.get("code") for a in kept)))),
        notes=list(dict.fromkeys(notes)),
        factor=factor,
    )
    if not any(attempt.token for attempt in kept) and (known := folder.read_result()):
        facts = ("seconds", "pace", "commits", "code", "provenance")  # attempts.json has lost them
        result = replace(result, **{name: getattr(known, name) for name in facts})
    return result, curve


def _find_hidden_divergence(
    run: Run, folder: RunFolder, kept: list[Attempt], curve: Curve, final: float
) -> str | None:
    """Return a note on a divergence that the curve hides. Raise FellShort if it merely stopped."""
    if kept and kept[-1].outcome == "diverged" and run.trainer["metrics"]["gaps"] == "check":
        return CRASHED
    if not (_is_short(run, curve) and math.isfinite(final)):
        return None
    if metric := attempt_logs.broken_metric(run, folder, kept):
        return f"The trainer stopped early, when {metric!r} was no longer finite, {DIVERGED}."
    # A trainer that rounds its steps down to whole iterations still does over half of them.
    if run.is_quick_try and 2 * curve.last_step > run.whole_steps:
        return None
    raise _fell_short(run, folder, kept, curve.last_step)


def _is_short(run: Run, curve: Curve) -> bool:
    # A curve that is `due` was cut where its budget ran out, so it has not stopped early.
    return not curve.due and curve.last_step < run.min_progress * (run.steps or 0)


def _rounding_notes(run: Run, curve: Curve) -> Iterator[str]:
    if run.whole_steps > NOTEWORTHY_ROUNDING * (run.steps or 0):
        yield f"Its {run.steps:,} steps were rounded up to whole iterations: {run.whole_steps:,}."
    if _is_short(run, curve):
        yield f"It logged only part of its {run.steps:,} steps, which is enough for a quick try."


def _nan_notes(metrics: dict[str, Any], kept: list[Attempt]) -> Iterator[str]:
    """Yield a note on the metrics that ended as NaN. The declared ones have notes of their own."""
    declared = {metrics["return"], *metrics.get("also", {}).values()}
    if names := [name for a in kept[-1:] for name in a.turned_nan if name not in declared]:
        yield f"Its score is a number, but {listed(map(repr, names), 3)} ended as NaN or infinite."


def store(run: Run, folder: RunFolder) -> None:
    """Write a trained run's result and curve, without losing those of another study.

    The study that run.json names gets result.json. Results of other settings go to scores/.
    """
    if stored := find(run, folder):
        result, text = stored.result, stored.curve_text()
    else:
        result, curve = _score_with_extra(run, folder)
        text = as_csv(curve.points())
    with folder.storing_scores():
        present, place = folder.read_result(), _place_of(result, folder)
        if not present or _owns(run, folder):
            if present and not formats.has_settings(present, scoring_settings(run)):
                displaced = StoredResult(present, folder.path).curve_text()
                _write(folder, _place_of(present, folder), present, displaced)
            folder.write_run(run)
        elif LATER_KEYS | present.scoring != scoring_settings(run):
            _write(folder, place, result, text)
            return
        _write(folder, folder.path, result, text)
        shutil.rmtree(place, ignore_errors=True)


def as_csv(points: list[tuple[int, float]]) -> str:
    return "step,return\n" + "".join(f"{step},{value!r}\n" for step, value in points)


def points(run: Run, folder: RunFolder) -> list[tuple[int, float]]:
    """Return a finished run's curve: one (step, return) for each step, in order."""
    stored = find(run, folder)
    if stored and (text := stored.curve_text()):
        with suppress(ValueError, csv.Error):
            rows = csv.reader(text.splitlines()[1:])
            return [(int(step), float(value)) for step, value in rows]
    if stored and not has_logs(folder.work, run.metrics):
        raise UserError(f"{CURVE} is damaged or missing, and the run's logs are gone")
    return score(run, folder)[1].points()


def _score_with_extra(run: Run, folder: RunFolder) -> tuple[Result, Curve]:
    """Score the run, and store the extra metrics that the study declares on the way."""
    if also := run.trainer["metrics"].get("also"):
        with suppress(Exception):  # no extra metric may cost a run its score
            result, curve = score(run, folder, set(also.values()))
            assert curve.extra
            extra_file.add(run, folder, curve.extra)
            return result, curve
    return score(run, folder)


def _write(folder: RunFolder, place: Path, result: Result, curve: str | None) -> None:
    """Write a curve, and then the result, which records the sizes of the files beside it."""
    if curve is None:
        (place / CURVE).unlink(missing_ok=True)
    else:
        write_text(place / CURVE, curve)
    sizes = {CURVE: len(curve or "")}
    if place == folder.path:
        sizes[folder.run_json.name] = folder.run_json.stat().st_size
    folder.write_result(replace(result, sizes=sizes), place)


def _owns(run: Run, folder: RunFolder) -> bool:
    """Whether result.json is this study's to write, as run.json names this study."""
    try:
        return folder.read_run().study == run.study
    except Damaged:
        return True


def _place_of(result: Result, folder: RunFolder) -> Path:
    """Return the folder in scores/ for results with the same settings as this one."""
    settings = json.dumps(result.scoring, sort_keys=True)
    return folder.scores / hashlib.sha256(settings.encode()).hexdigest()[:12]


def _has_size(result: Result, path: Path) -> bool:
    """Whether the file has the size that the result has recorded, if any."""
    try:
        return path.name not in result.sizes or path.stat().st_size == result.sizes[path.name]
    except OSError:
        return False


def scoring_settings(run: Run) -> dict[str, Any]:
    settings = {**LATER_KEYS, **run.trainer["metrics"], "min_progress": run.min_progress}
    settings.pop("also", None)  # extra metrics do not change the score
    return settings


def _factor(run: Run, last_step: int) -> float:
    """Return how many times its `steps` the trainer logged, or 1 below OVERSHOOT."""
    ratio = last_step / run.whole_steps if run.steps else 1
    if ratio < OVERSHOOT or run.trainer["metrics"].get("phases") == "add":  # phases are summed
        return 1
    return round(ratio) if abs(ratio / round(ratio) - 1) <= 0.1 else round(ratio, 1)


def _factor_note(factor: float, scale: float) -> str:
    logged = f"The trainer logged {factor:,g} times its `steps`"
    if scale != 1:  # the study has said what a step is
        return (
            f"{logged}, with `metrics.scale: {scale:g}`. So `steps` is in another unit than its "
            "curve, and only the other seeds can show that it stopped early."
        )
    return (
        f"{logged}. If it counts frames, set `metrics.scale: {1 / factor:.4g}`, so that curves and "
        "`min_progress` are in steps. That holds for all its models: one that counts otherwise "
        "needs a trainer of its own."
    )


def _fell_short(run: Run, folder: RunFolder, kept: list[Attempt], last_step: int) -> FellShort:
    assert run.steps
    metrics, offsets = run.metrics, [attempt.offsets for attempt in kept]
    whole = range(math.ceil(run.min_progress * run.steps), math.ceil(OVERSHOOT * run.steps))
    advice = "If it stops early on purpose, lower `min_progress`."
    if name := count_that_ends_in(whole, folder.work, metrics, offsets):
        scale = " and `metrics.scale: 1`" if metrics["scale"] != 1 else ""
        advice = f"{name!r} gets there: if it counts the steps, set `metrics.step: {name}`{scale}."
    elif 0 < last_step <= run.iterations < run.steps:
        product = json.dumps(canonical(run.trainer["steps_per_iteration"]))
        advice = f"If it counts iterations, set `metrics.scale: {product}`."
    elif 0 < 2 * last_step <= run.steps:
        advice += " If it counts something else, set `metrics.scale` to the env steps in each."
    ending = "crashed" if kept and kept[-1].outcome == "diverged" else "exited 0"
    return FellShort(f"the trainer {ending} at step {last_step:,} of {run.steps:,}. {advice}")


def _restart_note(run: Run, attempt: Attempt) -> str:
    if run.shorter and not extensions.is_inherited(attempt):
        return f"The extension was begun again, since {attempt.error}"
    return f"The run was begun clean, since {attempt.error}"


def _joined_pace(attempts: list[Attempt], last_step: int) -> list[tuple[float, int]]:
    """Return the time at which each step was first reached, without the gaps between attempts."""
    pace, before = [(0.0, 0)], 0.0
    for attempt in attempts:
        for seconds, step in attempt.pace:
            then, reached = pace[-1]
            if step > last_step > reached:
                share = (last_step - reached) / (step - reached)
                pace.append((round(then + share * (before + seconds - then), 2), last_step))
            elif last_step >= step > reached:
                pace.append((round(before + seconds, 2), step))
        before += attempt.seconds
    return pace


def short_provenance(attempt: Attempt) -> dict[str, Any]:
    packages = attempt.provenance.get("packages", {}).items()
    return attempt.provenance | {"packages": {k: v for k, v in packages if k in MAIN_PACKAGES}}


def _commit(attempt: Attempt) -> str | None:
    commit = attempt.provenance.get("commit")
    return commit and f"{commit}{'-dirty' if attempt.provenance.get('dirty') else ''}"
