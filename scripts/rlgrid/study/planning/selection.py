"""Which envs, models and seeds a study has, and which of them a pattern means."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from rlgrid import suggest
from rlgrid.runs.run import Run
from rlgrid.study.planning.variant_names import Choices, chosen, split_choices
from rlgrid.study.reading.source import Key, Source
from rlgrid.study.sections.study_file import Preset, SeedRange, StudyFile


class Selection:
    """The envs, models and seeds of a call: those of the file, narrowed by its presets."""

    def __init__(self, source: Source, file: StudyFile) -> None:
        self.source, self.file = source, file
        self.suite_of = self._suite_by_env()
        self.envs, self.models = list(self.suite_of), list(file.models)
        self._choose_seeds(file.seeds)
        self.seeds_of_file = self.seeds
        # The entries of the last preset's `models`, each as a pattern and its choices of variant.
        self._selectors: dict[str, tuple[str, Choices]] = {}
        self._selectors_key: Key = []
        self._matched_selectors: set[str] = set()
        self._seen_labels: dict[str, None] = {}

    def narrow(self, key: Key, preset: Preset) -> None:
        """Select what a preset names, in place of what an earlier preset has selected."""
        if preset.envs is not None:
            self.check([*key, "envs"], "env", preset.envs, self.env_and_suite_names())
            self.envs = [env for env in self.suite_of if self.env_matches(preset.envs, env)]
        if preset.models is not None:
            self._selectors_key = [*key, "models"]
            self._selectors = {
                text: (text, {}) if text in self.file.models else split_choices(text)
                for text in preset.models
            }
            patterns = [pattern for pattern, _ in self._selectors.values()]
            self.check(self._selectors_key, "model", patterns, list(self.file.models))
            self.models = [name for name in self.file.models if matches(patterns, [name])]
        if preset.seeds is not None:
            self._choose_seeds(preset.seeds)

    def _choose_seeds(self, seeds: list[int] | SeedRange) -> None:
        self.least_seeds = seeds.min if isinstance(seeds, SeedRange) else None
        self.seeds = list(range(seeds.max)) if isinstance(seeds, SeedRange) else seeds

    def selected_labels(self, variants: list[Run]) -> set[str]:
        """Return the labels of the selected ones among the variants of one env × model."""
        if not self._selectors:
            return {run.label for run in variants}
        self._seen_labels |= dict.fromkeys(run.label for run in variants)
        labels: set[str] = set()
        for text, (pattern, choices) in self._selectors.items():
            if matches([pattern], [variants[0].model]):
                named = [run for run in variants if choices and run.label == text]
                if found := named or chosen(variants, choices):  # an exact label wins
                    labels.update(run.label for run in found)
                    self._matched_selectors.add(text)
        return labels

    def check_variants_matched(self) -> None:
        """Refuse a name such as `ppo[lr=1]` that no call of `selected_labels` has matched."""
        for text, (_, choices) in self._selectors.items():
            if choices and text not in self._matched_selectors:
                hint = suggest(text, self._seen_labels)
                problem = f"{text!r} matches no variant of the study. {hint}"
                raise self.source.error(self._selectors_key, problem)

    def env_and_suite_names(self) -> list[str]:
        return [*self.suite_of, *filter(None, set(self.suite_of.values()))]

    def env_matches(self, patterns: Sequence[str], env: str) -> bool:
        """Return whether any pattern matches the env or its suite."""
        return matches(patterns, [env, *filter(None, [self.suite_of.get(env)])])

    def check(self, key: Key, kind: str, patterns: Sequence[str], known: list[str]) -> None:
        """Refuse a pattern that matches none of the known names, as it is likely a typo."""
        if not patterns:
            raise self.source.error(key, "an empty list matches no run")
        for pattern in patterns:
            if known and not matches([pattern], known):
                hint = suggest(pattern, known)
                hint += " A list is written [A,B]." if "," in pattern else ""
                raise self.source.error(key, f"{pattern!r} matches no {kind} of the study. {hint}")

    def _suite_by_env(self) -> dict[str, str | None]:
        """Return all envs of the file, each with the suite that brings it in, or None."""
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
