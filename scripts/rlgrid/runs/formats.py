"""The versions of the run folder's format, and what differs in the older ones.

docs/run-folder.md describes them. No stored file is rewritten just to upgrade it.
"""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.files import Damaged, read_json
from rlgrid.metrics import DIVERGED, LATER_KEYS
from rlgrid.runs.records import FORMAT, Result
from rlgrid.runs.run import Run, Trial


def read_versioned(path: Path) -> Any:
    """Return a run.json's or result.json's value, or None. Refuse a later release's format."""
    stored = read_json(path)
    if stored is None:
        return None
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise Damaged(path, "it states no format")
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, but this rlgrid reads up to {FORMAT}. Upgrade it."
        )
    return stored


def stored_form(run: Run) -> dict[str, Any]:
    """Return the run as JSON files hold it, with its purpose spread over five keys."""
    stored = {field.name: getattr(run, field.name) for field in fields(Run)}
    purpose, trial = stored.pop("purpose"), run.trial
    return stored | {
        "is_parent": purpose == "parent",
        "trial": trial and trial.number,
        "hold": trial and trial.hold,
        "judged_by": trial and trial.judged_by,
        "awaits_tuning": purpose == "placeholder",
    }


def from_stored_form(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Run`, from the stored form of any release."""
    own = {field.name: stored[field.name] for field in fields(Run) if field.name in stored}
    if stored.get("trial") is not None:
        own["purpose"] = Trial(stored["trial"], stored.get("hold"), stored.get("judged_by"))
    elif stored.get("is_parent"):
        own["purpose"] = "parent"
    elif stored.get("awaits_tuning"):
        own["purpose"] = "placeholder"
    return own


def has_current_rules(result: Result) -> bool:
    """Whether this release would score the run by the same rules as those of the result.

    Earlier rules could mistake a gap for a divergence. They left no note that says why it diverged.
    """
    is_sure = result.score is not None or any(DIVERGED in note for note in result.notes)
    return result.format == FORMAT and is_sure


def has_settings(result: Result, settings: dict[str, Any]) -> bool:
    """Whether the result was scored with these settings, of which format 1 lacks some."""
    if result.scoring == settings:
        return True
    # Format 1 stored no `resumed_count`, so its results match any value of that key.
    defaults = LATER_KEYS | {"resumed_count": settings["resumed_count"]}
    return settings.items() <= (defaults | result.scoring).items()


def notes_on_refused_wrapper(run: Run) -> list[str]:
    """Return a note if the run has a wrapper that only an earlier built-in trainer accepted."""
    wrappers = str(run.params.get("wrappers"))
    if run.is_built_in and re.search(r"\bNormalizeObservation\b", wrappers, re.IGNORECASE):
        return [
            "The score cannot be trusted: it was evaluated without the statistics that "
            "NormalizeObservation had learnt. Use `normalize: observations` instead."
        ]
    return []
