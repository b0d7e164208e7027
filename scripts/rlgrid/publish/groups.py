"""Which runs are published, under which names, and whether they may be uploaded."""

import hashlib
import json
import re
from dataclasses import dataclass

from rlgrid import suggest
from rlgrid.credentials import is_secret
from rlgrid.runs.command import as_text, fill, placeholders
from rlgrid.runs.run import Run
from rlgrid.sharing.privacy import ANY_PATH
from rlgrid.study import Study
from rlgrid.study.sections.publish import Hub

MAX_NAME_LENGTH = 96  # the Hub's limit
SELECTING_KEYS = {"envs", "models"}  # in `--config`, these select runs and change none


@dataclass(frozen=True)
class Group:
    """The runs of one env × model, and the name of their repository."""

    repo: str
    runs: list[Run]

    def __str__(self) -> str:
        return f"{self.runs[0].label} on {self.runs[0].env}"


def destination(study: Study) -> Hub | None:
    """Return where to upload. None if `--config` changes runs, which must replace no real model."""
    return study.file.publish.hub if study.source.changes.keys() <= SELECTING_KEYS else None


def how_to_upload(study: Study) -> str:
    """Say why the study has no `destination`, and how to give it one."""
    if study.file.publish.hub:
        return "A call with --config uploads only if it does no more than select envs or models."
    return (
        "To upload them to the Hugging Face Hub as private repositories, run `hf auth login`, "
        f"add `publish: {{hub: {{}}}}` to {study.source.path}, and run this again."
    )


def select(study: Study) -> list[Group]:
    """Return a group for each env × model that the filters of `publish` let through."""
    settings = study.file.publish
    envs = _matching_envs(study, "envs") - _matching_envs(study, "exclude_envs")
    selected: dict[tuple[str, str], list[Run]] = {}
    for run in study.runs:
        if run.env in envs and set(settings.tags) <= set(run.tags):
            selected.setdefault((run.env, run.label), []).append(run)
    if not selected:
        raise study.source.error(["publish"], "its tags, envs and exclude_envs leave no run")

    groups: dict[str, Group] = {}
    for runs in selected.values():
        group = Group(_repo_name(study, runs[0]), sorted(runs, key=lambda run: run.seed))
        other = groups.setdefault(group.repo.lower(), group)
        if other is not group:
            problem = f"{other} and {group} would share the repository {other.repo}"
            raise study.source.error(["publish", "repo"], problem)
    return list(groups.values())


def plain_name(name: str) -> str:
    """Return a name that the Hub accepts: "ALE/Pong-v5" gives "ALE-Pong-v5"."""
    return re.sub(r"\W{2,}|[^\w.-]", "-", name, flags=re.ASCII).strip("-.")


def _repo_name(study: Study, run: Run) -> str:
    """Fill in `publish.repo`. A name that had to be simplified or cut gets a hash.

    It depends on no other group, so a repository keeps its name as the study grows.
    """
    env, label = run.env, run.label
    values = {"name": study.name, "model": label, "env": env}
    template = study.file.publish.repo
    for used in placeholders(template):
        if used not in values:
            problem = f"unknown placeholder {{{used}}}. {suggest(used, values)}"
            raise study.source.error(["publish", "repo"], problem)
    wanted = fill(template, values)
    public = {key: ANY_PATH.sub("", value) for key, value in values.items()}
    for key, value in run.swept.items():
        if is_secret(key, value):
            public["model"] = public["model"].replace(as_text(value), "")
    name = plain_name(fill(template, public)).removesuffix(".git")
    if name == wanted and len(name) <= MAX_NAME_LENGTH:
        return name
    suffix = hashlib.sha256(json.dumps([study.name, label, env]).encode()).hexdigest()[:8]
    return plain_name(f"{name[: MAX_NAME_LENGTH - len(suffix) - 1]}-{suffix}")


def _matching_envs(study: Study, key: str) -> set[str]:
    """Return what `publish.KEY` matches. A typo is an error: it could publish an excluded env."""
    assert study.grid
    selection, patterns = study.grid.selection, getattr(study.file.publish, key)
    for pattern in patterns:
        selection.check(["publish", key], "env", [pattern], selection.env_and_suite_names())
    return {env for env in selection.suite_of if selection.env_matches(patterns, env)}
