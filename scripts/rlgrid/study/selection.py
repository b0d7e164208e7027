"""Which envs, models and seeds a study has, and which of them a pattern means."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from rlgrid import suggest
from rlgrid.runs.run import Run
from rlgrid.study.model import Preset, SeedRange, StudyFile
from rlgrid.study.source import Key, Source
from rlgrid.study.variants import Choices, chosen, split_choices


class Selection:
    def __init__(self, source: Source, file: StudyFile) -> None:
        self.source, self.file = source, file
        self.suite_of = self._listed_envs()
        self.envs, self.models = list(self.suite_of), list(file.models)
        self._choose_seeds(file.seeds)
        self.seeds_of_file = self.seeds
        self._selectors: dict[str, tuple[str, Choices]] = {}  # those of `models`, by their text
        self._key: Key = []
        self._matched: set[str] = set()
        self._labels: dict[str, None] = {}

    def narrow(self, key: Key, preset: Preset) -> None:
        if preset.envs is not None:
            self.check([*key, "envs"], "env", preset.envs, self.env_names())
            self.envs = [env for env in self.suite_of if self.env_matches(preset.envs, env)]
        if preset.models is not None:
            self._key = [*key, "models"]
            self._selectors = {
                text: (text, {}) if text in self.file.models else split_choices(text)
                for text in preset.models
            }
            patterns = [pattern for pattern, _ in self._selectors.values()]
            self.check(self._key, "model", patterns, list(self.file.models))
            self.models = [name for name in self.file.models if matches(patterns, [name])]
        if preset.seeds is not None:
            self._choose_seeds(preset.seeds)

    def _choose_seeds(self, seeds: list[int] | SeedRange) -> None:
        self.seeds = seeds if isinstance(seeds, list) else list(range(seeds.max))
        self.least_seeds = None if isinstance(seeds, list) else seeds.min

    def variants(self, variants: list[Run]) -> list[Run]:
        """Those of one env × model that `models` keeps."""
        if not self._selectors:
            return variants
        self._labels |= dict.fromkeys(run.label for run in variants)
        kept: set[str] = set()
        for text, (pattern, choices) in self._selectors.items():
            if matches([pattern], [variants[0].model]):
                named = [run for run in variants if choices and run.label == text]
                if found := named or chosen(variants, choices):
                    kept.update(run.label for run in found)
                    self._matched.add(text)
        return [run for run in variants if run.label in kept]

    def check_variants(self) -> None:
        """Once `variants` has seen them all."""
        for text, (_, choices) in self._selectors.items():
            if choices and text not in self._matched:
                problem = f"{text!r} matches no variant of the study. {suggest(text, self._labels)}"
                raise self.source.error(self._key, problem)

    def env_names(self) -> list[str]:
        return [*self.suite_of, *filter(None, set(self.suite_of.values()))]

    def env_matches(self, patterns: Sequence[str], env: str) -> bool:
        """An env also goes by the name of its suite."""
        return matches(patterns, [env, *filter(None, [self.suite_of.get(env)])])

    def check(self, key: Key, kind: str, patterns: Sequence[str], known: list[str]) -> None:
        """A pattern that matches nothing is a typo."""
        if not patterns:
            raise self.source.error(key, "an empty list matches no run")
        for pattern in patterns:
            if known and not matches([pattern], known):
                hint = suggest(pattern, known) + (" A list is written [A,B]." * ("," in pattern))
                raise self.source.error(key, f"{pattern!r} matches no {kind} of the study. {hint}")

    def _listed_envs(self) -> dict[str, str | None]:
        suite_of: dict[str, str | None] = {}
        for index, name in enumerate(self.file.envs):
            suite = self.file.suites.get(name)
            if suite and not suite.envs:
                raise self.source.error(["suites", name, "envs"], "a suite needs envs")
            for env in suite.envs if suite else [name]:
                if env in suite_of:
                    problem = f"{env!r} comes twice: from {suite_of[env] or 'envs'} and {name}"
                    raise self.source.error(["envs", index], problem)
                suite_of[env] = name if suite else None
        return suite_of


def matches(patterns: Iterable[str], names: Sequence[str]) -> bool:
    # A name may hold pattern characters itself, such as brackets.
    return any(name == p or fnmatchcase(name, p) for p in patterns for name in names)
