"""From the state of the runs to every file of the report."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from rlgrid.analysis import manifest
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.figures import latex, paper_tables, tables, tuning
from rlgrid.analysis.figures.across_envs import Figures
from rlgrid.analysis.figures.canvas import paper_style
from rlgrid.analysis.figures.gallery import Gallery, Picture
from rlgrid.analysis.figures.learning_curves import learning_curves
from rlgrid.analysis.figures.paper_tables import Table
from rlgrid.analysis.figures.style import Style
from rlgrid.analysis.figures.sweeps import find_sweeps
from rlgrid.analysis.page import findings, index
from rlgrid.files import write_text
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study


class Report:
    def __init__(self, study: Study, statuses: list[Status], folder: Path) -> None:
        """`statuses` has an entry for each run that is compared."""
        self.study, self.folder, self._root = study, folder, statuses[0].folder.root
        self.analysis = Analysis(study, statuses, folder, store=True)

    @cached_property
    def style(self) -> Style:
        returns = self.analysis.comparisons[RETURN]
        return Style(self.study.file.report, returns.evidence.family, returns.shown, self._root)

    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def write_tables(self) -> None:
        tables.write_csv_files(self.folder, self.analysis)
        manifest.write(self.folder, self.study)
        made = [self._with_caveats(comparison) for comparison in self.analysis.comparisons.values()]
        for name in ("table", "envs", "ablation"):
            found = [of_metric[name] for of_metric in made if name in of_metric]
            for suffix, spell in [("md", paper_tables.markdown), ("tex", latex.latex)]:
                path = self.folder / f"{name}.{suffix}"
                if name == "ablation" and not self.study.file.report.reference:
                    path.unlink(missing_ok=True)
                else:
                    write_text(path, spell(found), durable=False)

    @np.errstate(over="ignore", invalid="ignore")
    def write_page(self) -> None:
        gallery = Gallery(self.folder)
        with paper_style():
            sections = [
                index.Section(
                    comparison,
                    self._tables(comparison, comparison.shown),
                    self._pictures(comparison, gallery),
                )
                for comparison in self.analysis.comparisons.values()
            ]
            searches = tuning.sections(self.study, self.style, gallery)
        gallery.drop_unused()
        html = index.render(
            self.analysis, self.style, sections, searches, self._about_code, self.folder
        )
        write_text(self.folder / "index.html", html, durable=False)

    @cached_property
    def _about_code(self) -> list[findings.Finding]:
        return list(findings.about_code(self.analysis.statuses, self.study, self.style))

    def _with_caveats(self, comparison: Comparison) -> dict[str, Table]:
        """A file goes into a paper without the page around it."""
        caveats = findings.for_captions(comparison, self._about_code, self.style)
        made = self._tables(comparison, list(comparison.evidence.family))
        return {name: replace(each, caption=each.caption + caveats) for name, each in made.items()}

    def _tables(self, comparison: Comparison, models: list[str]) -> dict[str, Table]:
        found = {
            "table": paper_tables.main_table(comparison, self.style, models),
            "envs": paper_tables.env_table(comparison, self.style, models),
        }
        if (reference := self._reference) in comparison.evidence.family and reference:
            found["ablation"] = paper_tables.ablation_table(
                comparison, self.style, models, reference
            )
        return found

    @cached_property
    def _reference(self) -> str | None:
        """Of a model with a sweep, the best variant."""
        name, family = self.study.file.report.reference, self.style.family
        models = [*paper_tables.in_order(self.analysis.main.overall), *family]
        return name if name in family else next((m for m in models if family[m] == name), None)

    def _pictures(self, comparison: Comparison, gallery: Gallery) -> dict[str, list[Picture]]:
        metric = comparison.evidence.name
        figures = Figures(comparison, self.style, gallery)
        pictures = {
            "intervals": figures.intervals(),
            "by_steps": learning_curves(figures, by_time=False),
            "sweeps": figures.sweeps(find_sweeps(self.study.runs, comparison.overall)),
        }
        if metric in (RETURN, self.study.rank_by):
            pictures |= {
                "improvement": figures.improvement(),
                "efficiency": figures.efficiency(),
                "by_time": learning_curves(figures, by_time=True),
                "profiles": figures.profiles(),
            }
        return pictures
