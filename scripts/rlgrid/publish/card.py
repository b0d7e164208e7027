"""The model card. The same runs and settings always give the same bytes."""

import io
import json
import math
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined
from ruamel.yaml import YAML

from rlgrid import tracking
from rlgrid.publish.choice import ScoredSeed
from rlgrid.publish.groups import SELECTING_KEYS, Group, plain_name
from rlgrid.runs import commits
from rlgrid.runs.command import commands
from rlgrid.runs.evaluations import PUBLISHED_SEED
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import name_of
from rlgrid.runs.status import Status
from rlgrid.sharing.privacy import Privacy
from rlgrid.study import DEFAULT_FILE, Study
from rlgrid.study.sections.built_in_trainers import BUILT_IN_TRAINERS
from rlgrid.study.tunings import Tuning

TASK = "reinforcement-learning"


@dataclass(frozen=True)
class Card:
    """The values that the template `card.md` shows."""

    study: Study
    statuses: list[Status]  # of the whole study
    group: Group
    seeds: list[ScoredSeed]
    best: ScoredSeed
    files: list[str]
    repo: str | None  # OWNER/NAME, if it is uploaded to the Hub
    privacy: Privacy

    def text(self) -> str:
        templates = Environment(
            loader=PackageLoader("rlgrid.publish", "."),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters |= {"text": _escape, "fenced": _fenced, "number": _number}
        templates.filters["url"] = lambda address: quote(address, safe=":/?#@!$&+,;=%")
        return templates.get_template("card.md").render(
            card=self, run=self.run, best=self.best, settings=self.study.file.publish
        )

    @property
    def run(self) -> Run:
        return self.best.status.run

    @property
    def label(self) -> str:
        return str(self.privacy.shown(self.run.label))

    @property
    def env(self) -> str:
        return str(self.privacy.shown(self.run.env))

    @property
    def less_is_better(self) -> bool:
        return self.study.scale(self.run.env).sign < 0

    @property
    def chosen_by(self) -> str | None:
        """The metric that chose the best seed, or None if that is the return."""
        if self.best.metric_score is None:
            return None
        return str(self.privacy.shown(self.study.rank_by))

    @property
    def why_chosen(self) -> str:
        metric = self.study.rank_by
        end = "lowest" if self.study.scale(self.run.env, metric).sign < 0 else "highest"
        if name := self.study.ranking_evaluation:
            mean = "mean return" if name == metric else "mean"
            episodes = self.study.file.evaluations[name].episodes
            source = f"the {mean} of {episodes} episodes of the study's evaluation"
        else:
            source = "which comes from the training logs"
        return f"It was chosen for the {end} {self.chosen_by}, {source}."

    @cached_property
    def worst(self) -> float:
        """The score that a diverged seed counts as: the worst on this env."""
        env = self.run.env
        results = (s.result for s in self.statuses if s.run.env == env and s.run.is_compared)
        scores = [result.score for result in results if result and result.score is not None]
        scores += [seed.score for seed in self.seeds if not seed.diverged]
        return self.study.scale(env).worst(scores)

    @property
    def scores(self) -> list[float]:
        return [self.worst if seed.diverged else seed.score for seed in self.seeds]

    @property
    def mean_over_seeds(self) -> str:
        spread = f" +/- {np.std(self.scores, ddof=1):.2f}" if len(self.scores) > 1 else ""
        return f"{np.mean(self.scores):.2f}{spread}"

    @property
    def mean_reward(self) -> str:
        """The best seed's score on fresh episodes, or the mean over all seeds if it played none."""
        if self.best.spread is None:  # its logged score also chose it, and so would flatter it
            return self.mean_over_seeds
        return f"{self.best.score:.2f} +/- {self.best.spread:.2f}"

    @property
    def unfinished_seeds(self) -> list[int]:
        finished = {seed.status.run.seed for seed in self.seeds}
        return [run.seed for run in self.group.runs if run.seed not in finished]

    @property
    def metadata(self) -> str:
        """The card's YAML header, which the Hub reads."""
        library = self.best.evaluation and self.best.evaluation.library
        result = EvalResult(
            task_type=TASK,
            task_name=TASK,
            dataset_type=plain_name(self.env) or "env",
            dataset_name=self.env,
            metric_type="mean_reward",
            metric_name="mean_reward" if self.best.evaluation else "mean_reward (training log)",
            metric_value=self.mean_reward,
            verified=False,
        )
        data = ModelCardData(
            model_name=self.label,
            library_name=library or None,
            license=self.study.file.publish.license,
            pipeline_tag=TASK,
            tags=[self.env, "deep-reinforcement-learning", TASK, "rlgrid"],
            eval_results=[result],
        )
        return data.to_yaml(line_break="\n")

    def wandb_url(self, seed: ScoredSeed) -> str | None:
        """Return the seed's W&B address, or None if it has none or it holds something private."""
        url = tracking.links(seed.status.folder).get("wandb")
        return url if url and self.privacy.shown(url) == url else None

    @property
    def usage(self) -> str:
        """The Python code that loads the model."""
        if self.repo:
            lines = [
                "from huggingface_hub import snapshot_download\n",
                f"folder = snapshot_download({json.dumps(self.repo)})",
            ]
        else:
            lines = ['folder = "."  # the folder that this card lies in']
        if self.best.evaluation and self.best.evaluation.usage:
            episodes = self.study.file.publish.episodes
            first = PUBLISHED_SEED + episodes
            lines.append(f"seeds = range({first}, {first + episodes})  # the reported episodes\n")
            lines.append(self.privacy.in_code(self.best.evaluation.usage, self.run.params))
        return "\n".join(lines)

    @property
    def install_command(self) -> str | None:
        packages = self.best.evaluation.packages if self.best.evaluation else []
        hub = ["huggingface_hub"] if self.repo else []
        return shlex.join(["pip", "install", *packages, *hub]) if packages else None

    @property
    def settings_yaml(self) -> str:
        run = self.run
        values: dict[str, Any] = {"env": run.env, "algo": run.algo, "seed": run.seed}
        values |= {"steps": run.steps, "params": run.params, "trainer": run.trainer["name"]}
        if parent := run.parent:
            values["init_from"] = parent.get("run") or parent["path"]
        values["extend_from"] = run.extend_from
        # The command keeps its placeholders, whose values would hold this machine's paths.
        if run.trainer["name"] not in BUILT_IN_TRAINERS:
            values |= {".".join(key): _join_template(words) for key, words in commands(run.trainer)}
        yaml = YAML(typ="safe", pure=True)
        yaml.default_flow_style, yaml.width = False, sys.maxsize
        yaml.representer.sort_base_mapping_type_on_output = False
        given = {key: value for key, value in values.items() if value not in (None, {})}
        stream = io.StringIO()
        yaml.dump(self.privacy.shown(given), stream)
        return stream.getvalue()

    @property
    def tuning(self) -> Tuning | None:
        own = (t for t in self.study.tunings if t.model == self.run.model)
        return next((tuning for tuning in own if self.run.env in tuning.envs), None)

    @property
    def seeds_differ(self) -> bool:
        runs = (seed.status.run for seed in self.seeds)
        return any((run.steps, run.params) != (self.run.steps, self.run.params) for run in runs)

    @property
    def commits(self) -> list[str]:
        results = (seed.status.result for seed in self.seeds)
        return sorted({commit for result in results if result for commit in result.commits})

    @property
    def reproduce(self) -> str:
        """The shell commands that train these runs again."""
        source, result = self.study.source, self.best.status.result
        root = self.best.status.folder.root
        path = root / source.path
        file = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
        config = {key: v for key, v in source.changes.items() if key not in SELECTING_KEYS}
        # Select by the label, unless something private was cut from it; then by the model's name.
        model = self.label if self.label == self.run.label else self.run.model
        config |= {"envs": [self.run.env], "models": [model]}
        words = ["snakemake", *(["--configfile", str(file)] if file != DEFAULT_FILE else [])]
        words.append("--config")
        for key, value in self.privacy.shown(config).items():
            words.append(f"{key}={json.dumps(value, ensure_ascii=False)}")
        commit = result and result.provenance.get("commit")
        lines = [["git", "checkout", commit]] if commit else []
        # The study file may have been written, or changed, after the runs had trained.
        files = [name_of(root / path, root) for path in source.paths]
        if commit and (later := commits.last_change(root, commit, files)):
            lines.append(["git", "checkout", later, "--", *files])
        return "\n".join(map(shlex.join, [*lines, words]))


def _join_template(words: Sequence[str]) -> str:
    """Join a command as `shlex.join` does, but leave its placeholders without quotes."""
    return " ".join(
        word if re.fullmatch(r"[^\s'\"\\]+", word) else shlex.quote(word) for word in words
    )


def _escape(value: object) -> str:
    """Escape all that would have a meaning in Markdown, HTML or a formula."""
    return re.sub(r"[\\`*_\[\]<>|#&~$!]", r"\\\g<0>", " ".join(str(value).split()))


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def _number(value: float | None) -> str:
    return f"{value:.2f}" if value is not None and math.isfinite(value) else "diverged"
