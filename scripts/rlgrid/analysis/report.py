"""Writing the report: `write_tables` for the rule `aggregate`, and `write_page` for `report`."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from rlgrid.analysis import manifest
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.figures import catalog, running
from rlgrid.analysis.figures.plotter import Gallery, Plotter
from rlgrid.analysis.figures.sizes import paper_style
from rlgrid.analysis.page import caveats, index, tuning
from rlgrid.analysis.style import Style
from rlgrid.analysis.tables import appendix, csv_files, paper_tables
from rlgrid.analysis.tables.latex import latex
from rlgrid.analysis.tables.numbers import key_of, numbers
from rlgrid.analysis.tables.paper_tables import PaperTable, ablation_table, env_table, main_table
from rlgrid.code.differences import Differences
from rlgrid.code.worktree import Worktree
from rlgrid.files import write_text
from rlgrid.runs.run import folder_name
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy


class ReportWriter:
    def __init__(self, study: ResolvedStudy, statuses: list[Status], folder: Path) -> None:
        self.study, self.folder = study, folder
        self.analysis = Analysis(study, statuses, folder, store=True)

    @cached_property
    def style(self) -> Style:
        returns = self.analysis.comparisons[RETURN]
        evidence, root = returns.evidence, self.analysis.root
        return Style(
            self.study.file.report, evidence.family, returns.shown, root, evidence.published
        )

    @cached_property
    def differences(self) -> Differences:
        """How the runs' code and software differ, for the tables, the page and the terminal."""
        return Differences(self.analysis.statuses, Worktree(self.study, self.analysis.root))

    def warnings(self) -> list[str]:
        """Return the caveats that the files for a paper do not show, for the terminal."""
        notes = [f"Baselines: {note}" for note in self.analysis.published.notes]
        return notes + [detail for _, detail in caveats.about_font(self.analysis)]

    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def write_tables(self) -> None:
        csv_files.write_csv_files(self.folder, self.analysis)
        manifest.write(self.folder, self.study)
        analysis, style = self.analysis, self.style
        by_metric = {m: self._tables_for_files(each) for m, each in analysis.comparisons.items()}
        for name in ("table", "envs", "ablation"):
            self._write(name, {m: own[name] for m, own in by_metric.items() if name in own})
        effort = tuning.efforts(self.study, style)
        self._write("hyperparameters", {"": appendix.hyperparameters(analysis, style, effort)})
        self._write("compute", {"": appendix.compute(analysis, style)})
        macros = numbers(analysis, style, self._reference)
        write_text(self.folder / "numbers.tex", macros, durable=False)

    def _write(self, name: str, tables: dict[str, PaperTable]) -> None:
        """Write tables, given by their metrics, as Markdown and LaTeX."""
        labelled = {self._label(name, metric): table for metric, table in tables.items()}
        texts = {"md": paper_tables.markdown(list(tables.values())), "tex": latex(labelled)}
        for suffix, text in texts.items():
            path = self.folder / f"{name}.{suffix}"
            if name == "ablation" and not self.study.file.report.reference:
                path.unlink(missing_ok=True)
            else:
                write_text(path, text, durable=False)

    def _label(self, name: str, metric: str) -> str:
        of_metric = [] if metric in ("", self.study.rank_by) else [folder_name(metric)]
        return ":".join(["tab", *map(key_of, [self.study.name, name, *of_metric])])

    @np.errstate(over="ignore", invalid="ignore")
    def write_page(self) -> None:
        """Write the figures and index.html, which embeds the files of `write_tables`."""
        gallery = Gallery(self.folder)
        style = self.style
        sections = []
        with paper_style(self.study.file.report.figures):
            for comparison in self.analysis.comparisons.values():
                tables = self._tables(comparison, comparison.shown)
                pictures = catalog.draw_all(Plotter(self.study, comparison, style, gallery))
                sections.append(index.MetricSection(comparison, tables, pictures))
            tunings = tuning.sections(self.study, style, gallery)
            sections[0].pictures["running"] = running.draw(self.analysis, style, gallery)
        gallery.cache.save()
        html = index.render(self.analysis, style, sections, tunings, self._about_code, self.folder)
        write_text(self.folder / "index.html", html, durable=False)

    @cached_property
    def _about_code(self) -> list[caveats.Finding]:
        return list(caveats.about_code(self.analysis, self.differences, self.style))

    def _tables_for_files(self, comparison: Comparison) -> dict[str, PaperTable]:
        """Return the .md and .tex tables: unlike the page's, with all models and with caveats."""
        notes = caveats.for_captions(comparison, self._about_code, self.style)
        tables = self._tables(comparison, list(comparison.evidence.family))
        return {name: replace(each, caption=each.caption + notes) for name, each in tables.items()}

    def _tables(self, comparison: Comparison, models: list[str]) -> dict[str, PaperTable]:
        tables = {
            "table": main_table(comparison, self.style, models),
            "envs": env_table(comparison, self.style, models),
        }
        if self._reference and self._reference in comparison.evidence.family:
            tables["ablation"] = ablation_table(comparison, self.style, models, self._reference)
        return tables

    @cached_property
    def _reference(self) -> str | None:
        """The model that `report.reference` names or, if that has a sweep, its best variant."""
        name, family = self.study.file.report.reference, self.style.family
        models = [*self.analysis.main.overall.models, *family]
        return name if name in family else next((m for m in models if family[m] == name), None)
