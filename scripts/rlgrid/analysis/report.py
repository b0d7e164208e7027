"""From the state of the runs to every file of the report."""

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
from rlgrid.analysis.freshness import Output
from rlgrid.analysis.learning_curves import learning_curves
from rlgrid.analysis.sweeps import find_sweeps
from rlgrid.analysis.text import listing
from rlgrid.runs.status import Status
from rlgrid.study import Study


@np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
def build(study: Study, statuses: list[Status], output: Output) -> None:
    curves, unreadable = read_curves(statuses, output.folder)
    try:
        published = read_baselines(study, statuses[0].folder.root)
    except UserError as error:  # it passed the check before training, and has changed since
        published = Published(notes=[f"None is shown. {error}"])
    notes = [Finding("Baselines", note) for note in published.notes]
    if unreadable:
        causes = listing((f"{run} ({cause})" for run, cause in unreadable.items()), 3)
        notes.append(Finding("Unreadable curves", f"Their scores still count: {causes}."))
    evidence = Evidence(study, statuses, curves, published)
    comparison = Comparison(evidence, study.file.report.intervals)

    tables.write_runs(output, statuses, evidence)
    tables.write_curves(output, statuses, curves)
    tables.write_baselines(output, published)
    tables.write_statistics(output, comparison)
    tables.write_main_table(output, comparison)

    figures = Figures(comparison, output)
    sweeps = find_sweeps(study.runs, comparison.overall)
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
    output.write("index.html", page.render(study, statuses, comparison, pictures, sweeps, notes))
