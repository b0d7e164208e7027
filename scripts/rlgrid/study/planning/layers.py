"""A run's settings, layer upon layer: top level, suite, model, overrides, presets, `--config`.

A model with `like` adds its own settings and overrides to those of the model that it names.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

from rlgrid import suggest
from rlgrid.nested import flatten, merge, overlap
from rlgrid.study.planning.selection import Selection, matches
from rlgrid.study.reading.source import Key, Source
from rlgrid.study.sections.study_file import Preset, Settings, StudyFile
from rlgrid.study.sections.sweeps import size_of, swept_names, variants_of

Layer = dict[str, Any]  # some of the run settings, with the keys of `Settings`
NO_OWN_TUNING = "a model with `like` takes that model's winner, and has no tuning of its own"


@dataclass(frozen=True)
class GridCell:
    """One env × model, with those of its seeds that have the same settings."""

    env: str
    model: str
    seeds: list[int]
    settings: Layer

    @property
    def init_from_choices(self) -> list[Layer | None]:
        """Each `init_from` that the cell asks for. None means from scratch."""
        given = self.settings.get("init_from") or None
        return given if isinstance(given, list) else [given]

    @property
    def extend_from(self) -> int | None:
        return self.settings.get("extend_from")

    @cached_property
    def space(self) -> dict[str, Any]:
        """The params to tune, each with its range or choices. Empty if the cell is not tuned."""
        given = (self.settings.get("tune") or {}).get("space", {})
        return {key: values for key, values in given.items() if values is not None}

    @property
    def run_count(self) -> int:
        return len(self.seeds) * len(self.init_from_choices) * size_of(self.settings["sweep"])


def layers_of(file: StudyFile) -> Iterator[tuple[Key, Settings]]:
    """Yield every section of the file that holds run settings, with its key."""
    places: list[tuple[Key, Settings]] = [([], file)]
    places += ((["overrides", index], layer) for index, layer in enumerate(file.overrides))
    for section in ("suites", "models", "presets"):
        places += (([section, name], layer) for name, layer in getattr(file, section).items())
    for key, layer in places:
        yield key, layer
        # The loop gets to these too, since one `init_from` may hold another.
        places += (([*key, "init_from"], block) for block in layer.init_from or [] if block)


class Layers:
    def __init__(self, file: StudyFile, selection: Selection, presets: list[Preset]) -> None:
        self._selection = selection
        self._like_chains = {m: _like_chain(selection.source, file, m) for m in file.models}
        self.algos = {  # the last `algo` that the chain sets, or else the name of its base
            name: next(filter(None, (file.models[m].algo for m in reversed(chain))), chain[0])
            for name, chain in self._like_chains.items()
        }
        self._top = merge({"params": {}, "sweep": {}, "resources": {}}, _as_layer(file))
        self._suites = {name: _as_layer(suite) for name, suite in file.suites.items()}
        self._models = {name: _as_layer(model) for name, model in file.models.items()}
        self._presets = [_as_layer(preset) for preset in presets]
        self.presets_set_steps = any("steps" in preset for preset in self._presets)
        self._overrides = [
            (entry.when, _as_layer(entry) | entry.model_dump(include={"skip"}, exclude_none=True))
            for entry in file.overrides
        ]

    def base_model(self, model: str) -> str:
        """Return the model that `like` leads to in the end, or this one if it has no `like`."""
        return self._like_chains[model][0]

    def resolve(self, env: str, model: str, seed: int) -> Layer:
        return self._with_presets(self._before_presets(env, model, seed))

    def resolve_parent(self, init_from: Layer, model: str, seed: int) -> Layer:
        """Return the settings of the parent run that an `init_from` with an `env` asks for.

        A parent is never swept or tuned. It has a parent of its own, or is an extension, only if
        that `init_from` says so.
        """
        settings = self._before_presets(init_from["env"], model, seed)
        settings = self._with_presets(_apply(settings, init_from))
        return settings | {
            "sweep": {},
            "tune": None,
            "init_from": init_from.get("init_from"),
            "extend_from": init_from.get("extend_from") and settings["extend_from"],
        }

    def _before_presets(self, env: str, model: str, seed: int) -> Layer:
        base, *derived = self._like_chains[model]
        suite = self._suites.get(self._selection.suite_of.get(env) or "", {})
        applied = self._matching_overrides(env, base, seed)
        settings = reduce(_apply, [suite, self._models[base], *applied.values()], self._top)
        for name in derived:
            # Applying an override of the model beneath again would undo this one's own settings.
            matching = self._matching_overrides(env, name, seed)
            own = {index: layer for index, layer in matching.items() if index not in applied}
            for index, layer in own.items():
                self._check_like_override(index, layer, settings, env)
            settings = reduce(_apply_over_like, [self._models[name], *own.values()], settings)
            applied |= own
        return settings

    def _with_presets(self, settings: Layer) -> Layer:
        for preset in self._presets:
            settings = _apply(_without_axes(settings, preset.get("params", {})), preset)
        return settings

    def _matching_overrides(self, env: str, model: str, seed: int) -> dict[int, Layer]:
        """Return the overrides that match a run, by their index in the file."""
        return {
            index: layer
            for index, (when, layer) in enumerate(self._overrides)
            if (when.seed is None or seed in when.seed)
            and matches(when.model, [model])
            and self._selection.env_matches(when.env, env)
        }

    def _check_like_override(self, index: int, layer: Layer, beneath: Layer, env: str) -> None:
        """Refuse an override that would make a model with `like` wait for a winner for ever."""
        error = self._selection.source.error
        if layer.get("tune"):
            raise error(["overrides", index, "tune"], NO_OWN_TUNING)
        if layer.get("skip") is False and beneath.get("skip") and beneath.get("tune"):
            problem = f"the model that it is like is skipped on {env}, so it has no winner there"
            raise error(["overrides", index, "skip"], problem)


def _like_chain(source: Source, file: StudyFile, model: str) -> list[str]:
    """Return the models whose settings this one takes by `like`, the base first and itself last."""
    if file.models[model].like and file.models[model].tune:
        raise source.error(["models", model, "tune"], NO_OWN_TUNING)
    chain = [model]
    while like := file.models[chain[0]].like:
        key = ["models", chain[0], "like"]
        if like not in file.models:
            raise source.error(key, f"unknown model {like!r}. {suggest(like, file.models)}")
        if like in chain:
            raise source.error(key, f"a cycle: {' is like '.join([*reversed(chain), like])}")
        chain.insert(0, like)
    return chain


def _as_layer(section: Settings) -> Layer:
    layer = section.given(Settings)
    if len(choices := layer.get("init_from") or []) == 1:
        layer["init_from"] = choices[0]  # as a mapping, a later layer can change a part of it
    return layer


def _apply(settings: Layer, layer: Layer) -> Layer:
    """Merge a layer in. One with too few `steps`, as for a quick try, drops `extend_from`."""
    if layer.get("steps") and layer["steps"] <= (settings.get("extend_from") or 0):
        settings = settings | {"extend_from": None}
    return merge(settings, layer)


def _apply_over_like(settings: Layer, layer: Layer) -> Layer:
    """Merge a layer of a model with `like` over the settings of the model beneath.

    The params that the layer sets or sweeps leave the other model's sweep and space.
    """
    own = flatten(layer.get("params", {})) | dict.fromkeys(swept_names(layer.get("sweep", {})))
    settings = _without_axes(settings, own)
    sweeps = settings["sweep"], layer.get("sweep")
    if all(sweeps) and any(isinstance(sweep, list) for sweep in sweeps):
        # Axes merge by themselves, but a list would replace the other sweep.
        layer = layer | {"sweep": [a | b for a, b in product(*map(variants_of, sweeps))]}
    return _apply(settings, layer)


def _without_axes(settings: Layer, params: dict[str, Any]) -> Layer:
    """Return the settings with these params taken out of the sweep and the tuning's space."""
    fixed = flatten(params)

    def others(axes: Layer) -> Layer:
        return {axis: axes[axis] for axis in axes if not any(overlap(axis, key) for key in fixed)}

    if tune := settings.get("tune"):
        settings = settings | {"tune": tune | {"space": others(tune.get("space", {}))}}
    if isinstance(sweep := settings["sweep"], list):
        distinct = {repr(sorted(variant.items())): variant for variant in map(others, sweep)}
        return settings | {"sweep": list(distinct.values()) if fixed else sweep}
    return settings | {"sweep": others(sweep)}
