"""The text of an adopted study."""

import glob
import io
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from rlgrid.cli.adopt.listing import ForeignRun
from rlgrid.cli.adopt.naming import Cell
from rlgrid.cli.adopt.programs import as_literal, command_of

HEADER = (
    "Written by `rlgrid adopt`. Each run has its own trainer. Read the commands before you start "
    "the study: whoever can write to the W&B project has chosen them."
)


def study_text(
    name: str,
    placed: Mapping[Cell, ForeignRun],
    metrics: Mapping[str, str],
    scripts: Path,
    notes: Sequence[str],
) -> str:
    shared = _inline(metrics)
    shared.yaml_set_anchor("metrics")
    overrides = [_inline({"when": {}, "skip": True})]
    for cell, run in placed.items():
        when = {"env": glob.escape(cell.env), "model": glob.escape(cell.model), "seed": cell.seed}
        settings = {"trainer": _trainer_name(run), **_settings(run, metrics)}
        overrides.append(_inline({"when": when, "skip": False, **settings}))
    study = CommentedMap(
        name=name,
        envs=_inline(sorted({cell.env for cell in placed})),
        models=_inline(sorted({cell.model for cell in placed})),
        seeds=_inline(sorted({cell.seed for cell in placed})),
        overrides=overrides,
        trainers={_trainer_name(run): _trainer(run, shared, scripts) for run in placed.values()},
    )
    study.yaml_set_comment_before_after_key("overrides", "\nOnly these runs of the grid exist.")
    study.yaml_set_comment_before_after_key("trainers", "\n")
    yaml, text = YAML(), io.StringIO()
    yaml.width = 100_000
    yaml.indent(sequence=4, offset=2)
    for paragraph in [HEADER, *notes]:
        printable = "".join(letter if letter.isprintable() else " " for letter in paragraph)
        text.write(textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="#   "))
        text.write("\n")
    yaml.dump(study, text)
    return text.getvalue()


def _trainer_name(run: ForeignRun) -> str:
    return f"{run.state}-{run.id}"


def _settings(run: ForeignRun, metrics: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    budget = None if run.finished else run.config.get("total_timesteps")
    # With a budget, a script that exits early does not count as finished.
    if metrics["step"] == "global_step" and isinstance(budget, int | float) and 1 <= budget < 2**63:
        settings["steps"] = int(budget)
    if tags := [tag for tag in dict.fromkeys(run.tags) if tag.strip()]:
        settings["tags"] = tags
    return settings


def _trainer(run: ForeignRun, metrics: CommentedMap, scripts: Path) -> dict[str, Any]:
    identity = {"WANDB_ENTITY": run.entity, "WANDB_PROJECT": run.project, "WANDB_RUN_ID": run.id}
    environ = {name: as_literal(value) for name, value in identity.items()}
    if run.finished:
        command = ["python", "-m", "rlgrid.cli.adopt.download", *map(as_literal, run.files)]
        more: dict[str, Any] = {"files": _inline([glob.escape(name) for name in run.files])}
    else:
        command, more = command_of(run.metadata, scripts) or [], {"resume": "continue"}
        environ["WANDB_RESUME"] = "must"
    return {
        "command": " ".join(map(_quoted, command)),
        "environ": _inline(environ),
        "metrics": metrics,
        **{key: value for key, value in more.items() if value},
    }


def _quoted(word: str) -> str:
    """Braces need no quotes, since no shell reads the command."""
    plain = word.replace("{", "_").replace("}", "_")
    return word if shlex.quote(plain) == plain else shlex.quote(word)


def _inline(values: Any) -> Any:
    node = CommentedSeq(values) if isinstance(values, list) else CommentedMap(values)
    node.fa.set_flow_style()
    return node
