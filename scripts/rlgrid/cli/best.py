"""`rlgrid best`: the tuned params, as YAML that gives the very same runs."""

import glob
import io
from typing import Any

from ruamel.yaml import YAML

from rlgrid import UserError
from rlgrid.nested import assign_all, flatten, overlap
from rlgrid.study import Study
from rlgrid.study.tunings import Tuned
from rlgrid.terminal import decisions, errors
from rlgrid.terminal.text import outdated


def print_best(study: Study) -> None:
    if not study.tuned:
        raise study.source.error([], "no model has a `tune` with a space, so none has a winner")
    for line in decisions.overview(study):
        errors.print(line)
    if changes := outdated(study.outdated):
        errors.print(f"{changes} See `rlgrid diff`.", style="yellow")
    if not (won := [tuned for tuned in study.tuned if tuned.has_winner]):
        raise UserError("No tuning has a winner yet.")
    pasted: dict[str, Any] = {}
    for tuned in won:
        model, winner = tuned.tuning.model, tuned.winner or {}
        if _fits_in_model(study, tuned):
            models = study.source.values["models"]
            own = dict(models[model] or {}) if isinstance(models, dict) else {}
            own.pop("tune", None)
            own["params"] = _params(tuned, own.get("params") or {}, winner)
            pasted.setdefault("models", {})[model] = own
        else:
            when = {"model": glob.escape(model), "env": list(map(glob.escape, tuned.tuning.envs))}
            entry = {"when": when, "params": _params(tuned, {}, winner), "tune": None}
            pasted.setdefault("overrides", []).append(entry)
    yaml, text = YAML(), io.StringIO()
    yaml.version = (1, 1)  # every reader then takes 1.0e-05 for a number, and 'no' for text
    yaml.indent(sequence=4, offset=2)
    yaml.dump(pasted, text)
    print(text.getvalue().partition("---\n")[2], end="")


def _fits_in_model(study: Study, tuned: Tuned) -> bool:
    """Not if its envs differ, an override would win, or its parents would change with it."""
    tuning = tuned.tuning
    overridden = [key for entry in study.file.overrides for key in flatten(entry.params)]
    return not (
        any(run.model == tuning.model and run.env not in tuning.envs for run in study.runs)
        or tuning.name != tuning.templates[0].label
        or any(run.parent_id for run in tuning.templates)
        or any(overlap(key, name) for key in overridden for name in tuning.space)
    )


def _params(tuned: Tuned, own: dict[str, Any], winner: dict[str, Any]) -> dict[str, Any]:
    """A dotted name stays whole where the study has such a key."""
    whole = {name: None for name in winner if name in tuned.tuning.templates[0].params}
    return assign_all({name: None for name in whole if "." in name} | own, winner)
