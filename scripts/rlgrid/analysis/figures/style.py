"""How each model, env and metric is shown: its label, and a colour that it keeps."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.figures.short_names import told_apart
from rlgrid.credentials import without_evident
from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.study.report import Report

# Okabe and Ito's colours without their faint yellow, then three of Paul Tol's.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"),
    *("#d55e00", "#000000", "#882255", "#999933", "#332288"),
)
MARKERS = dict(zip("osD^vP*<>p", "●■◆▲▼✚★◄►⬟", strict=True))  # in a figure, and on the page
SLOTS = RESULTS / ".colours.json"


class Style:
    def __init__(
        self, settings: Report, family: dict[str, str], shown: list[str], root: Path
    ) -> None:
        """`family` has each model's name without its swept values."""
        self._settings, self.family = settings, family
        self.slots = self._assign(shown, root / SLOTS)

    def label(self, name: str) -> str:
        return self._model_labels.get(name) or without_evident(self._settings.label(name, name))

    @cached_property
    def _model_labels(self) -> dict[str, str]:
        """Variants that differ only in a secret are numbered."""
        labels, seen = {}, Counter[str]()
        for model, family in self.family.items():
            label = without_evident(plain := self._settings.label(model, family))
            label += "]" * (plain.endswith("]") and not label.endswith("]"))
            seen[label] += 1
            labels[model] = label + f" #{seen[label]}" * (seen[label] > 1)
        return labels

    @cached_property
    def short(self) -> dict[str, str]:
        """Each model's label in a figure."""
        return self.cut(self.family, 32)

    def cut(self, names: Iterable[str], width: int) -> dict[str, str]:
        """Their labels, shortened and told apart."""
        names = list(dict.fromkeys(names))
        return dict(zip(names, told_apart(map(self.label, names), width), strict=True))

    def of_run(self, run: Run) -> str:
        return f"{self.label(run.env)} {self.label(run.label)} seed {run.seed}"

    def meaning(self, evidence: Evidence) -> str:
        """What one of the study's `scores` is, in brackets. Empty for any other metric."""
        if not (score := evidence.score):
            return ""
        of = self.label(score.of)
        return {
            "area": f" (the mean {of} over the budget)",
            "best": f" (each run's best smoothed {of}, which flatters it)",
            "at": f" ({of} at step {score.target:,})",
            "steps_to": f" (the steps until {of} reaches {score.target:g}; a run that never "
            "gets there counts as its budget)",
        }[score.kind]

    def of_values(self, evidence: Evidence, env: str) -> str:
        """For the axis of a curve. What a trainer is scored on need not be a return."""
        if (label := self.label(evidence.name)) != RETURN:
            return label
        logged = evidence.logged_as[env]
        return "Return" if re.search("return|rew|^r$", logged) else logged

    def colour(self, model: str) -> str | None:
        """None for one that the figures leave out, and for which the study names none."""
        slot = self.slots.get(model)
        return self._given(model) or (None if slot is None else COLOURS[slot])

    def marker(self, model: str) -> str:
        return list(MARKERS)[self.slots[model]]

    def _given(self, model: str) -> str | None:
        colours = self._settings.colors
        return colours.get(model) or colours.get(self.family.get(model, model))

    def _assign(self, shown: list[str], path: Path) -> dict[str, int]:
        """First come, first served. All studies of a folder share the record, and so agree."""
        known = {}
        with suppress(Damaged, AttributeError):
            known = {m: s for m, s in read_json(path).items() if s in range(len(COLOURS))}
        given = set(map(self._given, shown))
        free = sorted(range(len(COLOURS)), key=lambda slot: COLOURS[slot] in given)
        slots: dict[str, int] = {}
        for model, slot in known.items():
            clashes = COLOURS[slot] in given and not self._given(model)
            if model in shown and slot in free and not clashes:
                free.remove(slots.setdefault(model, slot))
        slots |= dict(zip([model for model in shown if model not in slots], free, strict=False))
        if new := {model: slot for model, slot in slots.items() if model not in known}:
            write_json(path, known | new, durable=False)
        return slots
