"""`extend_from`: choosing the shorter run from which an extension goes on.

That run may be an extension itself, so an extension has a chain of ever longer runs before it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.files import read_json
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.study.planning.cell import GridCell, Layer
from rlgrid.study.planning.relatives import Relative, Relatives, shared_hash
from rlgrid.study.reading.source import Key, Source
from rlgrid.study.sections.study_file import StudyFile
from rlgrid.study.tunings import LEDGERS, ledger_key


class ChainEntry(NamedTuple):
    """One of the shorter runs that lead up to an extension."""

    model: str
    steps: int


def check_extension(source: Source, file: StudyFile, cell: GridCell, trainer: str) -> None:
    """Refuse an `extend_from` that leaves nothing to train, or whose trainer cannot resume."""
    if not cell.extend_from:
        return
    in_model = file.models[cell.model].extend_from
    key: Key = ["models", cell.model, "extend_from"] if in_model else ["extend_from"]
    steps = cell.settings.get("steps") or 0
    if steps <= cell.extend_from:
        has = f"{cell.model} on {cell.env} has {f'{steps:,}' if steps else 'none'}"
        raise source.error(key, f"`steps` must be more than {cell.extend_from:,}, but {has}")
    if file.trainers[trainer].resume != "continue":
        raise source.error(
            key,
            f"trainers.{trainer} has `resume: restart`, so there is nothing to continue from. "
            "Set `resume: continue` if it can go on from a checkpoint, or drop `extend_from`.",
        )


def link_chain(run: Run, chain: list[ChainEntry]) -> list[Run]:
    """Return a copy of the run for each entry of the chain, each extending the one before."""
    linked: list[Run] = []
    for model, steps in chain:
        swept = run.swept | {"steps": steps}
        shorter = replace(
            run, model=model, steps=steps, swept=swept, purpose="parent", keep_checkpoint=True
        )
        linked.append(shorter.extending(linked[-1]) if linked else shorter)
    return linked


class Extensions:
    """Finds the shorter runs of extensions, among the stored runs and the study's own."""

    def __init__(self, root: Path, relatives: Relatives) -> None:
        self._root, self._relatives = root, relatives
        # The model and `extend_from` of the study's own runs, by `_planned_key`.
        self._planned: dict[tuple[str, str, int | None], tuple[str, int | None]] = {}

    def add_planned(self, run: Run, init_from: Layer | None, extend_from: int | None) -> None:
        """Offer one of the study's own runs as a shorter run for the others."""
        self._planned.setdefault(_planned_key(run, init_from), (run.model, extend_from))

    def chain(
        self,
        run: Run,
        init_from: Layer | None,
        extend_from: int,
        parent_hash: Callable[[int], str | None],
    ) -> list[ChainEntry]:
        """Return the runs that lead up to this one, shortest first. The last has `extend_from`.

        `parent_hash` gives the hash of the parent of a chain's first run from that run's steps,
        which a parent may inherit.
        """
        shorter = replace(run, steps=extend_from)
        if not init_from and RunFolder(self._root, shorter.id).result_json.exists():
            return [ChainEntry(run.model, extend_from)]
        for stored in self._candidates(run, extend_from):
            chain = self._stored_chain(stored, run.model)
            if self._planned_parent_hash(stored.run) == parent_hash(chain[0].steps):
                return [entry for entry in chain if entry.steps <= extend_from]
        model, earlier = self._planned.get(_planned_key(shorter, init_from), (run.model, None))
        before = self.chain(shorter, init_from, earlier, parent_hash) if earlier else []
        return [*before, ChainEntry(model, extend_from)]

    def steps_of_trials(self, run: Run, extend_from: int) -> int:
        """Return the `steps` of the trials for a model that has both `tune` and `extend_from`.

        Those are the steps of a stored tuning whose winner has been extended to `extend_from`.
        Without such a tuning, they are `extend_from` itself.
        """
        stored = self._relatives.stored_of_model(run)
        tuned_at = {other.steps for other in stored if other.trial}
        extended_from = {other.steps: other.shorter["steps"] for other in stored if other.shorter}
        key = ledger_key(run)
        for path in (self._root / LEDGERS).glob("*.json"):  # the trials' folders may be gone
            with suppress(UserError, LookupError, TypeError):
                ledger = read_json(path)
                if "steps" in ledger:
                    tuned_at.add(ledger["steps"].get(key))
                elif not tuned_at and ledger["scores"][0][1][0].startswith(f"{key}/"):
                    # Format 2 names only the trials' runs. They were as long as a chain's first.
                    tuned_at.update(set(extended_from.values()) - extended_from.keys())
        steps: int | None = extend_from
        while steps and steps not in tuned_at:
            steps = extended_from.get(steps)
        return steps or extend_from

    def _candidates(self, run: Run, extend_from: int) -> list[Relative]:
        """Return the stored runs whose chain the extension could take, best first.

        If the extension itself has begun, it keeps its chain. Among the shorter runs, finished ones
        come first, and then straight ones.
        """
        stored = self._relatives.stored(run)
        same = [s for s in stored if (s.run.steps, s.run.extend_from) == (run.steps, extend_from)]
        begun = [s for s in same if s.is_finished or s.folder.has_work()]
        shorter = [s for s in stored if s.run.steps == extend_from]
        return begun + sorted(shorter, key=lambda s: (not s.is_finished, bool(s.run.shorter)))

    def _stored_chain(self, stored: Relative, default_model: str) -> list[ChainEntry]:
        """Return the chain that ends with this stored run."""
        assert stored.run.steps
        # The folders of a model that has been renamed are found later on.
        model = self._relatives.model_of(stored) or default_model
        before = []
        if link := stored.run.shorter:
            if shorter := self._relatives.read(link["run"]):
                before = self._stored_chain(shorter, model)
            else:
                before = [ChainEntry(model, link["steps"])]
        return [*before, ChainEntry(model, stored.run.steps)]

    def _planned_parent_hash(self, run: Run) -> str | None:
        """Return the hash that a stored run's parent would have in its first edition."""
        if not run.parent:
            return None
        stored = self._relatives.read(run.parent["run"]) if "run" in run.parent else None
        if not stored:
            return run.parent["hash"]
        grandparent, link = self._planned_parent_hash(stored.run), stored.run.shorter
        return replace(
            stored.run,
            parent={"hash": grandparent} if grandparent else None,
            shorter=link | {"edition": ""} if link else None,
            place=None,
        ).hash


def _planned_key(run: Run, init_from: Layer | None) -> tuple[str, str, int | None]:
    return shared_hash(run), repr(init_from), run.steps
