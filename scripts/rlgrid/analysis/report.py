"""From the state of the runs to every file of the report."""

from functools import cached_property
from pathlib import Path

import numpy as np

from rlgrid import UserError
from rlgrid.analysis import page, tables
from rlgrid.analysis.baselines import Published, read_baselines
from rlgrid.analysis.canvas import paper_style
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.curves import read_curves
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.figures import Figures
from rlgrid.analysis.findings import Finding
from rlgrid.analysis.learning_curves import learning_curves
from rlgrid.analysis.sweeps import find_sweeps
from rlgrid.analysis.text import listing
from rlgrid.files import write_text
from rlgrid.runs.status import Status
from rlgrid.study import Study


class Report:
    def __init__(self, study: Study, statuses: list[Status], folder: Path) -> None:
        """`statuses` has an entry for each run that is compared."""
        self.study, self.statuses, self.folder = study, statuses, folder
        self.curves, unreadable = read_curves(statuses, folder)
        try:
            self.published = read_baselines(study, statuses[0].folder.root)
        except UserError as error:  # it passed the check before training, and has changed since
            self.published = Published(notes=[f"None is shown. {error}"])
        self.notes = [Finding("Baselines", note) for note in self.published.notes]
        if unreadable:
            causes = listing((f"{run} ({cause})" for run, cause in unreadable.items()), 3)
            self.notes.append(Finding("Unreadable curves", f"Their scores still count: {causes}."))

    @cached_property
    def comparison(self) -> Comparison:
        evidence = Evidence(self.study, self.statuses, self.curves, self.published)
        return Comparison(evidence, self.study.file.report.intervals)

    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def write_tables(self) -> None:
        tables.write_runs(self.folder, self.statuses, self.comparison.evidence)
        tables.write_curves(self.folder, self.statuses, self.curves)
        tables.write_baselines(self.folder, self.published)
        tables.write_statistics(self.folder, self.comparison)
        tables.write_main_table(self.folder, self.comparison)

    @np.errstate(over="ignore", invalid="ignore")
    def write_page(self) -> None:
        figures = Figures(self.comparison, self.folder / "figures")
        figures.folder.mkdir(exist_ok=True)
        sweeps = find_sweeps(self.study.runs, self.comparison.overall)
        with paper_style():
            pictures = {
                "intervals": figures.intervals(),
                "improvement": figures.improvement(),
                "efficiency": figures.efficiency(),
                "by_steps": learning_curves(figures, by_time=False),
                "by_time": learning_curves(figures, by_time=True),
                "profiles": figures.profiles(),
                "sweeps": figures.sweeps(sweeps),
            }
        html = page.render(self.study, self.statuses, self.comparison, pictures, sweeps, self.notes)
        write_text(self.folder / "index.html", html, durable=False)
