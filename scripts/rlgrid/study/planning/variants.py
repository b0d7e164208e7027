"""The runs of a cell: its variants, each linked to what it starts from or goes on from."""

import glob
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from rlgrid.files import digest
from rlgrid.nested import assign_all
from rlgrid.runs.command import fill, placeholders
from rlgrid.runs.folder import link_to
from rlgrid.runs.run import Run
from rlgrid.study.checks.trainers import check_run
from rlgrid.study.planning.layers import GridCell, Layer, Layers
from rlgrid.study.planning.relatives import Relatives
from rlgrid.study.reading.source import Key, Source
from rlgrid.study.sections.built_in_trainers import BUILT_IN_TRAINERS
from rlgrid.study.sections.study_file import Settings, StudyFile
from rlgrid.study.sections.sweeps import NO_RANGES, is_schedule, variants_of
from rlgrid.study.sections.trainer import Supervision
from rlgrid.study.tunings import Params

# The run settings that go unchanged into the field of `Run` with the same name.
COPIED_SETTINGS = (
    "steps",
    "version",
    "resources",
    "checkpoint_every",
    "keep_checkpoint",
    "tags",
    *Supervision.model_fields,
)
MOST_QUICK_STEPS = 100_000
PATH_KEY = ("init_from", "path")


class Skipped(Exception):
    """The files that a run starts from are missing, and the study has `missing: skip`."""


class Variant(NamedTuple):
    run: Run  # on the cell's first seed, and not yet linked to a parent or a shorter run
    init_from: Layer | None


class RunMaker:
    """Makes the runs of cells, and collects the parents and shorter runs that they need."""

    def __init__(self, source: Source, file: StudyFile, layers: Layers) -> None:
        self._source, self._file, self._layers = source, file, layers
        self.relatives = Relatives(Path(), layers.algos)
        self.parents: dict[str, Run] = {}  # by id: the parents and shorter runs made so far
        self._digest = cache(digest)
        self._defaults = vars(Settings())
        self._specs = {name: trainer.spec(name) for name, trainer in file.trainers.items()}

    def variants(self, cell: GridCell, winner: Params | None = None) -> Iterator[Variant]:
        """Yield each `sweep` × `init_from`. Without its `winner`, a tuned cell has placeholders."""
        file = self._file
        trainer = cell.settings.get("trainer", file.trainer)
        # A trainer's timeouts are defaults for its runs.
        settings = self._defaults | file.trainers[trainer].given(Supervision) | cell.settings
        if cell.extend_from:
            self._check_extension(cell, trainer, cell.extend_from)
        if trainer not in BUILT_IN_TRAINERS and isinstance(settings["sweep"], dict):
            for key, values in settings["sweep"].items():
                # Only sb3 reads `{linear: [A, B]}` as one value. Here it is taken for a range.
                if len(values) == 1 and is_schedule(values[0]):
                    problem = f"{NO_RANGES}. One value goes in `params`."
                    raise self._source.error(["sweep", key], problem)
        tuned = cell.space
        if winner is not None:
            # A winner omits what it leaves to the trainer. `like` may have fixed other params.
            tuned = {key: value for key, value in winner.items() if key in cell.space}
        choices = cell.init_from_choices
        for init_from, swept in product(choices, variants_of(settings["sweep"])):
            params = assign_all(settings["params"], swept | tuned)
            if init_from and len(choices) > 1:
                swept = swept | {"init_from": _init_from_label(init_from, choices)}
            run = Run(
                env=cell.env,
                model=cell.model,
                algo=self._layers.algos[cell.model],
                seed=cell.seeds[0],
                params=params,
                swept=swept,
                trainer=self._specs[trainer],
                study=str(file.name),
                tracking=file.tracking.model_dump(exclude_none=True),
                purpose="placeholder" if cell.space and winner is None else "compared",
                is_quick_try=self._is_quick_try(settings),
                **{key: settings[key] for key in COPIED_SETTINGS},
            )
            yield Variant(run, init_from)

    def _is_quick_try(self, settings: Layer) -> bool:
        """Whether `--config` has cut the steps down, and the study asks for no other progress."""
        changes = self._source.changes
        if "name" in changes or not changes.keys() & {"steps", "use"}:
            return False
        is_short = self._layers.presets_set_steps and (settings["steps"] or 0) <= MOST_QUICK_STEPS
        return is_short and settings["min_progress"] == self._defaults["min_progress"]

    def straight_run(self, variant: Variant, seed: int, steps: int | None = None) -> Run:
        """Return the variant's run on a seed, trained from step 0 and linked to its parent.

        `steps` is for the trials and placeholder of a tuned cell with `extend_from`. They get these
        shorter steps, and so does a parent that inherits its steps.
        """
        run = replace(variant.run, seed=seed)
        parent = self._link(run, variant.init_from, steps)
        return replace(run, parent=parent, steps=steps or run.steps)

    def extended_run(self, variant: Variant, seed: int, extend_from: int) -> Run:
        """Return the variant's run on a seed, as an extension of the run with those steps."""
        run, init_from = replace(variant.run, seed=seed), variant.init_from

        def parent_hash(steps: int) -> str | None:
            collected, self.parents = self.parents, {}  # asking adds no parent to the study
            try:
                link = self._link(run, init_from, steps)
            finally:
                self.parents = collected
            return link["hash"] if link else None

        chain = self.relatives.chain(run, init_from, extend_from, parent_hash)
        first_model, first_steps = chain[0]
        parent = self._link(run, init_from, first_steps, first_model)
        first = replace(run, parent=parent, purpose="parent", keep_checkpoint=True)
        shorter = None
        for model, steps in chain:
            straight = replace(first, model=model, steps=steps, swept=run.swept | {"steps": steps})
            shorter = straight.extending(shorter) if shorter else straight
            self.parents[shorter.id] = shorter
        assert shorter
        return run.extending(shorter)

    def _link(
        self, child: Run, init_from: Layer | None, steps: int | None, model: str | None = None
    ) -> dict[str, str] | None:
        """Return the child's `Run.parent`, or None if it starts from scratch.

        If the child is an extension, `steps` and `model` are those of its shortest run. A parent
        that has no `steps` of its own takes those, and is stored under that model's name.
        """
        if not init_from:
            return None
        if ("env" in init_from) == ("path" in init_from):
            problem = f"give either `env` or `path` for {child.model}"
            raise self._source.error(["init_from"], problem)
        if "path" in init_from:
            return self._link_to_files(child, init_from)
        parent = self._parent_run(child, init_from, steps, model)
        if parent.id not in self.parents:
            self.parents[parent.id] = replace(parent, purpose="parent")
            check_run(self._source, self.parents[parent.id])
        return link_to(parent)

    def _parent_run(
        self, child: Run, init_from: Layer, steps: int | None, model: str | None
    ) -> Run:
        settings = self._layers.resolve_parent(init_from, child.model, child.seed)
        # Steps that equal the child's count as inherited, unless `init_from` itself sets them.
        has_childs_steps = settings.get("steps") == child.steps != init_from.get("steps")
        if steps and has_childs_steps:
            settings |= {"steps": steps, "extend_from": None}
        cell = GridCell(init_from["env"], child.model, [child.seed], settings)
        variant, *others = self.variants(cell)
        if others:
            raise self._source.error(["init_from"], "a parent has one `init_from`, not a list")
        if cell.extend_from:
            parent = self.extended_run(variant, child.seed, cell.extend_from)
        else:
            # The grandparent may have taken its steps from the same layer as the child.
            asking = replace(variant.run, steps=child.steps)
            grandparent = self._link(asking, variant.init_from, steps, model)
            parent = replace(variant.run, parent=grandparent)
        return replace(parent, model=model or parent.model)

    def _link_to_files(self, child: Run, init_from: Layer) -> dict[str, str]:
        template = init_from["path"]
        values = {key: getattr(child, key) for key in ("env", "model", "algo", "seed")}
        values["root"] = "."
        if unknown := set(placeholders(template)) - set(values):
            raise self._source.error(PATH_KEY, f"unknown placeholder {{{min(unknown)}}}")
        path = Path(fill(template, values)).expanduser()
        if not path.exists():
            escaped = {name: glob.escape(str(value)) for name, value in values.items()}
            pattern = Path(fill(template, escaped)).expanduser()
            found = sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207 (maybe absolute)
            if len(found) > 1:  # choosing one would let a new file retrain a finished run
                several = f"matches {len(found)}, such as {found[0]} and {found[1]}"
                raise self._source.error(PATH_KEY, f"{pattern} must match one path, but {several}")
            path = Path(found[0]) if found else path
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            return {"path": str(path), "hash": self._digest(path)}
        if init_from.get("missing") == "skip":
            raise Skipped
        problem = f"{path} is missing or empty. To leave such runs out, add `missing: skip`."
        raise self._source.error(PATH_KEY, problem)

    def _check_extension(self, cell: GridCell, trainer: str, extend_from: int) -> None:
        in_model = self._file.models[cell.model].extend_from
        key: Key = ["models", cell.model, "extend_from"] if in_model else ["extend_from"]
        steps = cell.settings.get("steps") or 0
        if steps <= extend_from:
            has = f"{cell.model} on {cell.env} has {f'{steps:,}' if steps else 'none'}"
            raise self._source.error(key, f"`steps` must be more than {extend_from:,}, but {has}")
        if self._file.trainers[trainer].resume != "continue":
            raise self._source.error(
                key,
                f"trainers.{trainer} has `resume: restart`, so there is nothing to continue from. "
                "Set `resume: continue` if it can go on from a checkpoint, or drop `extend_from`.",
            )


def _init_from_label(init_from: Layer, choices: list[Layer | None]) -> str:
    """Return the choice's env or path, with its number in the list if another has the same."""
    names = [choice and (choice.get("env") or choice.get("path")) for choice in choices]
    index = choices.index(init_from)
    name = names[index]
    return f"{name}#{index + 1}" if names.count(name) > 1 else str(name)
