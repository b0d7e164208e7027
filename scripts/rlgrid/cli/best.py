"""`rlgrid best`: print the tuned params, as YAML that gives the very same runs."""

import glob
import io
from argparse import Namespace
from typing import Any

from ruamel.yaml import YAML

from rlgrid import UserError
from rlgrid.cli.common import stored_study
from rlgrid.nested import assign_all, flatten, overlap
from rlgrid.study import ResolvedStudy
from rlgrid.study.tunings import TuningState
from rlgrid.terminal import decisions, errors
from rlgrid.terminal.text import outdated


def main(options: Namespace) -> None:
    study = stored_study(options)
    if not study.tuned:
        raise study.source.error([], "no model has a `tune` with a space, so none has a winner")
    errors.print_each(decisions.overview(study))
    if changes := outdated(study.outdated):
        errors.print(f"{changes} See `rlgrid diff`.", style="yellow")
    won = [tuned for tuned in study.tuned if tuned.has_winner]
    if not won:
        raise UserError("No tuning has a winner yet.")
    settings: dict[str, Any] = {}
    for tuned in won:
        tuning = tuned.tuning
        if _needs_override(study, tuned):
            when = {"model": glob.escape(tuning.model), "env": list(map(glob.escape, tuning.envs))}
            override = {"when": when, "params": _with_winner({}, tuned), "tune": None}
            settings.setdefault("overrides", []).append(override)
        else:
            settings.setdefault("models", {})[tuning.model] = _as_model(study, tuned)
    yaml = YAML()
    yaml.version = (1, 1)  # every reader then takes 1.0e-05 for a number, and 'no' for text
    yaml.indent(sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(settings, text)
    print(text.getvalue().partition("---\n")[2], end="")


def _needs_override(study: ResolvedStudy, tuned: TuningState) -> bool:
    """Whether the winner would give other runs if it were pasted into its model's own params.

    It would if the tuning covers only a part of the model, if the model's parents would change
    with it, or if an override sets a tuned param.
    """
    tuning = tuned.tuning
    overridden = [key for entry in study.file.overrides for key in flatten(entry.params)]
    return (
        any(run.model == tuning.model and run.env not in tuning.envs for run in study.runs)
        or tuning.name != tuning.templates[0].label
        or any(run.parent_id for run in tuning.templates)
        or any(overlap(key, name) for key in overridden for name in tuning.space)
    )


def _as_model(study: ResolvedStudy, tuned: TuningState) -> dict[str, Any]:
    """Return the model's entry in the study file, with the winner in place of its `tune`."""
    models = study.source.values["models"]
    entry = dict(models[tuned.tuning.model] or {}) if isinstance(models, dict) else {}
    entry.pop("tune", None)
    entry["params"] = _with_winner(entry.get("params") or {}, tuned)
    return entry


def _with_winner(params: dict[str, Any], tuned: TuningState) -> dict[str, Any]:
    """Add the winner's values to `params`. A dotted name nests, unless the study has such a key."""
    winner = tuned.winner or {}
    flat_keys = [key for key in winner if "." in key and key in tuned.tuning.templates[0].params]
    return assign_all(dict.fromkeys(flat_keys) | params, winner)
