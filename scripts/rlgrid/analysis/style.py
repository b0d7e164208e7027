"""How each model, env and metric is shown: its label, and a colour that it keeps."""

import re
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rlgrid.analysis.evidence import Evidence
from rlgrid.credentials import hide_obvious_secrets
from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.study.sections.report import Report

# Okabe and Ito's colours without their faint yellow, then three of Paul Tol's.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"),
    *("#d55e00", "#000000", "#882255", "#999933", "#332288"),
)
MARKERS = dict(zip("osD^vP*<>p", "●■◆▲▼✚★◄►⬟", strict=True))  # in a figure, and on the page
SLOTS = RESULTS / ".colours.json"


def without_source(baseline: str) -> str:
    """Return the `ppo` of `ppo (last year)`."""
    return baseline.rpartition(" (")[0] or baseline


class Style:
    """The labels, colours and markers of a report.

    `family` has each model's name without its swept values. `shown` has the models in the figures,
    which each get a slot: an index into COLOURS and MARKERS. `published` has the baselines.
    """

    def __init__(
        self,
        settings: Report,
        family: dict[str, str],
        shown: list[str],
        root: Path,
        published: Container[str] = (),
    ) -> None:
        self._settings, self.family, self._published = settings, family, published
        self.slots = self._assign_slots(shown, root / SLOTS)

    def label(self, name: str) -> str:
        """Return the label of a model, env, suite, metric or param, without secrets."""
        of_model = self._model_labels.get(name)
        return of_model or hide_obvious_secrets(self._settings.label(name, name))

    @cached_property
    def _model_labels(self) -> dict[str, str]:
        """Each model's label. Variants that differ only in a secret are numbered."""
        labels, seen = {}, Counter[str]()
        for model, family in self.family.items():
            stem = without_source(model) if model in self._published else family
            plain = self._settings.label(model, stem)
            label = hide_obvious_secrets(plain)
            if plain.endswith("]") and not label.endswith("]"):  # hiding removed the "]"
                label += "]"
            seen[label] += 1
            labels[model] = label if seen[label] == 1 else f"{label} #{seen[label]}"
        return labels

    def run_label(self, run: Run) -> str:
        return f"{self.label(run.env)} {self.label(run.label)} seed {run.seed}"

    def score_meaning(self, evidence: Evidence) -> str:
        """Explain one of the study's `scores`, in brackets. Empty for any other metric."""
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

    def curve_axis(self, evidence: Evidence, env: str) -> str:
        """Return the title of a y axis. If the "return" is no reward, use its logged name."""
        if (label := self.label(evidence.name)) != RETURN:
            return label
        logged = evidence.logged_as[env]
        return "Return" if re.search("return|rew|^r$", logged) else logged

    def colour(self, model: str) -> str | None:
        slot = self.slots.get(model)
        return self._given_colour(model) or (None if slot is None else COLOURS[slot])

    def marker(self, model: str) -> str:
        return list(MARKERS)[self.slots[model]]

    def _given_colour(self, model: str) -> str | None:
        colours = self._settings.colors
        return colours.get(model) or colours.get(self.family.get(model, model))

    def _assign_slots(self, shown: list[str], path: Path) -> dict[str, int]:
        """Give each shown model the slot that it had before, or else a free one.

        `path` remembers them for all studies of the folder, so that their colours agree.
        """
        known = {}
        with suppress(Damaged, AttributeError):
            known = {m: s for m, s in read_json(path).items() if s in range(len(COLOURS))}
        given = set(map(self._given_colour, shown))
        free = sorted(range(len(COLOURS)), key=lambda slot: COLOURS[slot] in given)
        slots: dict[str, int] = {}
        for model, slot in known.items():
            clashes = COLOURS[slot] in given and not self._given_colour(model)
            if model in shown and slot in free and not clashes:
                slots[model] = slot
                free.remove(slot)
        slots |= dict(zip([model for model in shown if model not in slots], free, strict=False))
        if new := {model: slot for model, slot in slots.items() if model not in known}:
            write_json(path, known | new, durable=False)
        return slots
