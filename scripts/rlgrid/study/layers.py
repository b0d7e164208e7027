"""A run's settings, layer upon layer: top level, suite, model, overrides, presets, `--config`."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any

from rlgrid.nested import flatten, merge, overlap
from rlgrid.study.likes import NO_TUNING, lineages
from rlgrid.study.model import Preset, Settings, StudyFile
from rlgrid.study.selection import Selection, matches
from rlgrid.study.source import Key
from rlgrid.study.sweeps import swept_names, variants_of

Layer = dict[str, Any]


def layers_of(file: StudyFile) -> Iterator[tuple[Key, Settings]]:
    """Every place in the file where run settings stand, after its key."""
    places: list[tuple[Key, Settings]] = [([], file)]
    places += ((["overrides", index], layer) for index, layer in enumerate(file.overrides))
    for section in ("suites", "models", "presets"):
        places += (([section, name], layer) for name, layer in getattr(file, section).items())
    for key, layer in places:
        yield key, layer
        places += (([*key, "init_from"], block) for block in layer.init_from or [] if block)


class Layers:
    def __init__(self, file: StudyFile, selection: Selection, presets: list[Preset]) -> None:
        self._selection = selection
        self.lineages = lineages(selection.source, file)
        self._top = merge({"params": {}, "sweep": {}, "resources": {}}, _given(file))
        self._suites = {name: _given(suite) for name, suite in file.suites.items()}
        self._models = {name: _given(model) for name, model in file.models.items()}
        self._presets = [_given(preset) for preset in presets]
        self._overrides = [
            (entry.when, _given(entry) | entry.model_dump(include={"skip"}, exclude_none=True))
            for entry in file.overrides
        ]

    def resolve(self, env: str, model: str, seed: int, block: Layer | None = None) -> Layer:
        """`block` is the `init_from` that asks for this run as a parent."""
        first, *others = self.lineages[model]
        suite = self._suites.get(self._selection.suite_of.get(env) or "", {})
        overrides = self._matching(env, first, seed)
        layers = suite, self._models[first], *overrides.values()
        settings = reduce(_laid_over, layers, self._top)
        for name in others:
            # An override that has served the model beneath must not undo this one's own settings.
            own = {i: o for i, o in self._matching(env, name, seed).items() if i not in overrides}
            for index, layer in own.items():
                self._check_own_override(index, layer, settings, env)
            settings = reduce(_laid_over_like, [self._models[name], *own.values()], settings)
            overrides |= own
        settings = _laid_over(settings, block) if block else settings
        for preset in self._presets:
            settings = _laid_over(_without_axes(settings, preset.get("params", {})), preset)
        if block is not None:
            return settings | {
                "sweep": {},
                "tune": None,
                "init_from": block.get("init_from"),
                "extend_from": block.get("extend_from") and settings["extend_from"],
            }
        return settings

    def _matching(self, env: str, model: str, seed: int) -> dict[int, Layer]:
        """The overrides of a run, by their place in the file."""
        return {
            index: layer
            for index, (when, layer) in enumerate(self._overrides)
            if (when.seed is None or seed in when.seed)
            and matches(when.model, [model])
            and self._selection.env_matches(when.env, env)
        }

    def _check_own_override(self, index: int, layer: Layer, beneath: Layer, env: str) -> None:
        """Of a model with `like`, which must not wait for a winner that never comes."""
        error = self._selection.source.error
        if layer.get("tune"):
            raise error(["overrides", index, "tune"], NO_TUNING)
        if layer.get("skip") is False and beneath.get("skip") and beneath.get("tune"):
            problem = f"the model that it is like is skipped on {env}, so it has no winner there"
            raise error(["overrides", index, "skip"], problem)


def _laid_over_like(settings: Layer, layer: Layer) -> Layer:
    """What a model with `like` sets or sweeps itself, it takes from no other's sweep or winner."""
    own = flatten(layer.get("params", {})) | dict.fromkeys(swept_names(layer.get("sweep", {})))
    settings = _without_axes(settings, own)
    sweeps = settings["sweep"], layer.get("sweep")
    if all(sweeps) and any(isinstance(sweep, list) for sweep in sweeps):
        # Axes merge by themselves, but a list would replace the other sweep.
        layer = layer | {"sweep": [a | b for a, b in product(*map(variants_of, sweeps))]}
    return _laid_over(settings, layer)


def _laid_over(settings: Layer, layer: Layer) -> Layer:
    """A later layer that asks for a short run, as for a quick try, leaves nothing to extend."""
    if layer.get("steps") and layer["steps"] <= (settings.get("extend_from") or 0):
        settings = settings | {"extend_from": None}
    return merge(settings, layer)


def _given(layer: Settings) -> Layer:
    """One `init_from` is a mapping, so that a later layer can change a part of it."""
    given = layer.given(Settings)
    if len(choices := given.get("init_from") or []) == 1:
        given["init_from"] = choices[0]
    return given


def _without_axes(settings: Layer, params: dict[str, Any]) -> Layer:
    """Setting a swept or tuned param in a later layer drops its axis."""
    fixed = flatten(params)

    def others(axes: Layer) -> Layer:
        return {axis: axes[axis] for axis in axes if not any(overlap(axis, key) for key in fixed)}

    if tune := settings.get("tune"):
        settings = settings | {"tune": tune | {"space": others(tune.get("space", {}))}}
    if isinstance(sweep := settings["sweep"], list):
        rest = {repr(sorted(variant.items())): variant for variant in map(others, sweep)}
        return settings | {"sweep": list(rest.values()) if fixed else sweep}
    return settings | {"sweep": others(sweep)}
