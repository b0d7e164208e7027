"""The variants of a cell: one for each combination of its `sweep` and its `init_from`."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from rlgrid.nested import assign_all
from rlgrid.runs.run import Run
from rlgrid.study.planning.cell import GridCell, Layer
from rlgrid.study.planning.extensions import check_extension
from rlgrid.study.reading.source import Source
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


class Variant(NamedTuple):
    run: Run  # on the cell's first seed, and not yet linked to a parent or a shorter run
    init_from: Layer | None


class VariantMaker:
    def __init__(self, source: Source, file: StudyFile, algos: Mapping[str, str]) -> None:
        self._source, self._file, self._algos = source, file, algos
        self._defaults = vars(Settings())
        self._specs = {name: trainer.spec(name) for name, trainer in file.trainers.items()}

    def variants(self, cell: GridCell, winner: Params | None = None) -> Iterator[Variant]:
        """Yield the cell's variants. Those of a tuned cell are placeholders without a `winner`."""
        file = self._file
        trainer = cell.settings.get("trainer", file.trainer)
        # A trainer's timeouts are defaults for its runs.
        settings = self._defaults | file.trainers[trainer].given(Supervision) | cell.settings
        check_extension(self._source, file, cell, trainer)
        self._check_sweep(cell, trainer)
        tuned = cell.space
        if winner is not None:  # it lacks the params that it leaves to the trainer's defaults
            tuned = {key: value for key, value in winner.items() if key in cell.space}
        choices = cell.init_from_choices
        for init_from, swept in product(choices, variants_of(settings["sweep"])):
            params = assign_all(settings["params"], swept | tuned)
            if init_from and len(choices) > 1:
                swept = swept | {"init_from": _init_from_label(init_from, choices)}
            run = Run(
                env=cell.env,
                model=cell.model,
                algo=self._algos[cell.model],
                seed=cell.seeds[0],
                params=params,
                swept=swept,
                trainer=self._specs[trainer],
                study=str(file.name),
                tracking=file.tracking.model_dump(exclude_none=True),
                purpose="placeholder" if cell.space and winner is None else "compared",
                **{key: settings[key] for key in COPIED_SETTINGS},
            )
            yield Variant(run, init_from)

    def _check_sweep(self, cell: GridCell, trainer: str) -> None:
        """Refuse a lone `{linear: ...}`. Only the built-in trainer takes that as one value."""
        sweep = cell.settings["sweep"]
        if trainer in BUILT_IN_TRAINERS or isinstance(sweep, list):
            return
        for key, values in sweep.items():
            if len(values) == 1 and is_schedule(values[0]):
                problem = f"{NO_RANGES}. One value goes in `params`."
                raise self._source.error(["sweep", key], problem)


def _init_from_label(init_from: Layer, choices: list[Layer | None]) -> str:
    """Return the choice's env or path, with its number in the list if another has the same."""
    names = [choice and (choice.get("env") or choice.get("path")) for choice in choices]
    index = choices.index(init_from)
    name = names[index]
    return f"{name}#{index + 1}" if names.count(name) > 1 else str(name)
