"""Writing the YAML of an adopted study."""

import glob
import io
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from rlgrid.adopt.listing import WandbRun
from rlgrid.adopt.naming import GridPosition
from rlgrid.adopt.programs import as_literal, command_of

HEADER = (
    "Written by `rlgrid adopt`. Each run has its own trainer. Read the commands before you start "
    "the study: whoever can write to the W&B project has chosen them."
)


def study_text(
    name: str,
    placed: Mapping[GridPosition, WandbRun],
    metrics: Mapping[str, str],
    scripts: Path,
    notes: Sequence[str],
) -> str:
    """Return the study file's text. Its overrides skip all runs, then enable the adopted ones."""
    shared = _on_one_line(metrics)
    shared.yaml_set_anchor("metrics")
    overrides = [_on_one_line({"when": {}, "skip": True})]
    for (env, model, seed), run in placed.items():
        when = {"env": glob.escape(env), "model": glob.escape(model), "seed": seed}
        settings = {"trainer": _trainer_name(run), **_settings(run, metrics)}
        overrides.append(_on_one_line({"when": when, "skip": False, **settings}))
    study = CommentedMap(
        name=name,
        envs=_on_one_line(sorted({position.env for position in placed})),
        models=_on_one_line(sorted({position.model for position in placed})),
        seeds=_on_one_line(sorted({position.seed for position in placed})),
        overrides=overrides,
        trainers={_trainer_name(run): _trainer(run, shared, scripts) for run in placed.values()},
    )
    study.yaml_set_comment_before_after_key("overrides", "\nOnly these runs of the grid exist.")
    study.yaml_set_comment_before_after_key("trainers", "\n")
    yaml = YAML()
    yaml.width = 100_000
    yaml.indent(sequence=4, offset=2)
    text = io.StringIO()
    for paragraph in [HEADER, *notes]:
        printable = "".join(letter if letter.isprintable() else " " for letter in paragraph)
        text.write(textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="#   "))
        text.write("\n")
    yaml.dump(study, text)
    return text.getvalue()


def _trainer_name(run: WandbRun) -> str:
    return f"{run.state}-{run.id}"


def _settings(run: WandbRun, metrics: Mapping[str, str]) -> dict[str, Any]:
    """Return the run's `tags`, and its `steps` if it is unfinished and has a usable budget."""
    settings: dict[str, Any] = {}
    budget = None if run.finished else run.config.get("total_timesteps")
    # Given `steps`, a script that exits early does not count as finished.
    if metrics["step"] == "global_step" and isinstance(budget, int | float) and 1 <= budget < 2**63:
        settings["steps"] = int(budget)
    if tags := [tag for tag in dict.fromkeys(run.tags) if tag.strip()]:
        settings["tags"] = tags
    return settings


def _trainer(run: WandbRun, metrics: CommentedMap, scripts: Path) -> dict[str, Any]:
    """Return a trainer that downloads a finished run, or resumes an unfinished one."""
    identity = {"WANDB_ENTITY": run.entity, "WANDB_PROJECT": run.project, "WANDB_RUN_ID": run.id}
    environ = {name: as_literal(value) for name, value in identity.items()}
    optional: dict[str, Any] = {}
    if run.finished:
        command = ["python", "-m", "rlgrid.adopt.download", *map(as_literal, run.files)]
        if run.files:
            optional["files"] = _on_one_line([glob.escape(name) for name in run.files])
    else:
        command = command_of(run.metadata, scripts) or []
        environ["WANDB_RESUME"] = "must"
        optional["resume"] = "continue"
    return {
        "command": " ".join(map(_quoted, command)),
        "environ": _on_one_line(environ),
        "metrics": metrics,
        **optional,
    }


def _quoted(word: str) -> str:
    """Quote a word of a command. Braces need no quotes, since no shell reads it."""
    plain = word.replace("{", "_").replace("}", "_")
    return word if shlex.quote(plain) == plain else shlex.quote(word)


def _on_one_line(values: Any) -> Any:
    node = CommentedSeq(values) if isinstance(values, list) else CommentedMap(values)
    node.fa.set_flow_style()
    return node
