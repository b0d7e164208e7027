"""`init_from`: linking a run to the parent run, or the files, that it starts from."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from rlgrid.files import digest
from rlgrid.runs.command import fill, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.study.checks.trainers import check_run
from rlgrid.study.planning.cell import GridCell, Layer
from rlgrid.study.planning.extensions import Extensions, link_chain
from rlgrid.study.planning.layers import Layers
from rlgrid.study.planning.variants import Variant, VariantMaker
from rlgrid.study.reading.source import Source

Link = dict[str, str]  # the value of `Run.parent`
PATH_KEY = ("init_from", "path")


class Skipped(Exception):
    """The files that a run starts from are missing, and the study has `missing: skip`."""


class Parents:
    """Links runs to their parents and shorter runs, and collects those in `runs`."""

    def __init__(
        self, source: Source, layers: Layers, maker: VariantMaker, extensions: Extensions
    ) -> None:
        self.runs: dict[str, Run] = {}  # by id
        self._source, self._layers = source, layers
        self._maker, self._extensions = maker, extensions
        self._digest = cache(digest)

    def straight_run(self, variant: Variant, seed: int, steps: int | None = None) -> Run:
        """Return the variant's run on a seed, trained from step 0 and linked to its parent.

        With `steps`, it is the run that the study had when it gave those steps instead.
        """
        run = replace(variant.run, seed=seed)
        parent = self._link(run, variant.init_from, steps)
        return replace(run, parent=parent, steps=steps or run.steps)

    def extended_run(self, variant: Variant, seed: int, extend_from: int) -> Run:
        """Return the variant's run on a seed, as an extension of the run with those steps."""
        run, init_from = replace(variant.run, seed=seed), variant.init_from

        def parent_hash(steps: int) -> str | None:
            with self._without_collecting():
                link = self._link(run, init_from, steps)
            return link["hash"] if link else None

        chain = self._extensions.chain(run, init_from, extend_from, parent_hash)
        parent = self._link(run, init_from, chain[0].steps, chain[0].model)
        shorter_runs = link_chain(replace(run, parent=parent), chain)
        self.runs.update((shorter.id, shorter) for shorter in shorter_runs)
        return run.extending(shorter_runs[-1])

    @contextmanager
    def _without_collecting(self) -> Iterator[None]:
        collected = self.runs
        self.runs = {}
        try:
            yield
        finally:
            self.runs = collected

    def _link(
        self, child: Run, init_from: Layer | None, steps: int | None, model: str | None = None
    ) -> Link | None:
        """Return the link to what the child starts from, or None if it starts from scratch.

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
        if parent.id not in self.runs:
            self.runs[parent.id] = replace(parent, purpose="parent")
            check_run(self._source, self.runs[parent.id])
        work = RunFolder(Path(), parent.id).work
        return {"path": str(work), "hash": parent.hash, "run": parent.id}

    def _parent_run(
        self, child: Run, init_from: Layer, steps: int | None, model: str | None
    ) -> Run:
        settings = self._layers.resolve_parent(init_from, child.model, child.seed)
        has_childs_steps = settings.get("steps") == child.steps != init_from.get("steps")
        if steps and has_childs_steps:
            settings |= {"steps": steps, "extend_from": None}
        cell = GridCell(init_from["env"], child.model, [child.seed], settings)
        variant, *others = self._maker.variants(cell)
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

    def _link_to_files(self, child: Run, init_from: Layer) -> Link:
        template = init_from["path"]
        values = {key: getattr(child, key) for key in ("env", "model", "algo", "seed")}
        values["root"] = "."
        if unknown := set(placeholders(template)) - set(values):
            raise self._source.error(PATH_KEY, f"unknown placeholder {{{min(unknown)}}}")
        path = Path(fill(template, values)).expanduser()
        if not path.exists():
            escaped = {name: glob.escape(str(value)) for name, value in values.items()}
            path = self._only_match(Path(fill(template, escaped)).expanduser()) or path
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            return {"path": str(path), "hash": self._digest(path)}
        if init_from.get("missing") == "skip":
            raise Skipped
        problem = f"{path} is missing or empty. To leave such runs out, add `missing: skip`."
        raise self._source.error(PATH_KEY, problem)

    def _only_match(self, pattern: Path) -> Path | None:
        """Return the one path that the glob matches, or None if it matches nothing.

        Choosing among several would let a new file rename, and so retrain, a finished run.
        """
        found = sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207 (it may be absolute)
        if len(found) > 1:
            raise self._source.error(
                PATH_KEY,
                f"{pattern} must match one path, but matches {len(found)}, such as {found[0]} "
                f"and {found[1]}",
            )
        return Path(found[0]) if found else None
