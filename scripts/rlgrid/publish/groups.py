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
from rlgrid.study.publish import Hub
from rlgrid.study.selection import matches

LONGEST_NAME = 96  # the Hub's limit
SELECTING = {"envs", "models"}


@dataclass(frozen=True)
class Group:
    """The seeds of one env × model."""

    repo: str
    runs: list[Run]

    def __str__(self) -> str:
        return f"{self.runs[0].label} on {self.runs[0].env}"


def destination(study: Study) -> Hub | None:
    """A `--config` trial must not replace real models, unless it only selects among them."""
    return study.file.publish.hub if study.source.changes.keys() <= SELECTING else None


def how_to_upload(study: Study) -> str:
    if study.file.publish.hub:
        return "A call with --config uploads only if it does no more than select envs or models."
    return (
        "To upload them to the Hugging Face Hub as private repositories, run `hf auth login`, "
        f"add `publish: {{hub: {{}}}}` to {study.source.path}, and run this again."
    )


def select(study: Study) -> list[Group]:
    settings = study.file.publish
    envs = _envs(study, "envs") - _envs(study, "exclude_envs")
    cells: dict[tuple[str, str], list[Run]] = {}
    for run in study.runs:
        if run.env in envs and set(settings.tags) <= set(run.tags):
            cells.setdefault((run.env, run.label), []).append(run)
    if not cells:
        raise study.source.error(["publish"], "its tags, envs and exclude_envs leave no run")

    groups: dict[str, Group] = {}
    for runs in cells.values():
        group = Group(_repo_name(study, runs[0]), sorted(runs, key=lambda run: run.seed))
        if (twin := groups.setdefault(group.repo.lower(), group)) is not group:
            raise study.source.error(
                ["publish", "repo"], f"{twin} and {group} would share the repository {twin.repo}"
            )
    return list(groups.values())


def plain_name(name: str) -> str:
    """Only what the Hub allows in a name."""
    return re.sub(r"\W{2,}|[^\w.-]", "-", name, flags=re.ASCII).strip("-.")


def _repo_name(study: Study, run: Run) -> str:
    """It depends on no other group, so a repository keeps its name as the study grows."""
    env, label = run.env, run.label
    values = {"name": study.name, "model": label, "env": env}
    template = study.file.publish.repo
    for used in placeholders(template):
        if used not in values:
            problem = f"unknown placeholder {{{used}}}. {suggest(used, values)}"
            raise study.source.error(["publish", "repo"], problem)
    wanted = fill(template, values)
    public = {key: ANY_PATH.sub("", value) for key, value in values.items()}
    for secret in (as_text(v) for key, v in run.swept.items() if is_secret(key, v)):
        public["model"] = public["model"].replace(secret, "")
    name = plain_name(fill(template, public)).removesuffix(".git")
    if name == wanted and len(name) <= LONGEST_NAME:
        return name
    mark = hashlib.sha256(json.dumps([study.name, label, env]).encode()).hexdigest()[:8]
    return plain_name(f"{name[: LONGEST_NAME - len(mark) - 1]}-{mark}")


def _envs(study: Study, key: str) -> set[str]:
    """What a filter matches. A typo is an error, or it could let out what was to be kept back."""
    names: dict[str, list[str]] = {}
    for entry in study.file.envs:
        names[entry] = study.suites.get(entry, [entry])
        names |= {env: [env] for env in names[entry]}
    envs: set[str] = set()
    for pattern in getattr(study.file.publish, key):
        found = [name for name in names if matches([pattern], [name])]
        if not found:
            problem = f"{pattern!r} matches no env of the study. {suggest(pattern, names)}"
            raise study.source.error(["publish", key], problem)
        envs.update(*(names[name] for name in found))
    return envs
