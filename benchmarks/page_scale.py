"""The page's size, the CPU time of the explorer's data, and the time until the page is usable.

Usable means that Chromium has loaded it, drawn the charts on screen, and drawn them again for
another metric. Each run has three metrics of 1,000 points, and a log. The first study is the base.
Usage: python benchmarks/page_scale.py [FOLDER to keep the studies in]
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/analysis"))

from browser import Tab, started
from made_up_runs import TRAINER, MadeUpStudy

from rlgrid.analysis.curves import thin
from rlgrid.analysis.measurements import EXTRA_POINTS, Measured
from rlgrid.analysis.page import explorer
from rlgrid.analysis.report import ReportWriter
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Result
from rlgrid.runs.status import Status

STUDIES = [(2, 2, 3), (10, 5, 100), (100, 5, 10), (5, 200, 5)]  # envs, variants and seeds
METRICS = ("return", "cost", "success")
POINTS, REPEATS = 1000, 3


def made_up(root: Path, envs: int, variants: int, seeds: int) -> ReportWriter:
    """The curves are handed to the report, since reading them is report_scale.py's subject."""
    study = MadeUpStudy(
        root,
        envs=[f"Env{index}" for index in range(envs)],
        sweep={"width": list(range(variants))},
        seeds=seeds,
        trainers={"t": TRAINER | {"metrics": {"kind": "eval", "also": METRICS[1:]}}},
    ).study
    random, rise = np.random.default_rng(0), 1 - np.exp(-np.linspace(0, 4, POINTS))
    measured, statuses = {metric: Measured() for metric in METRICS}, []
    for run in study.runs:
        steps = random.integers(50, 150, POINTS).cumsum()  # as episodes end
        for metric, found in measured.items():
            values = random.uniform(50, 100) * rise + random.normal(0, 5, POINTS)
            points = POINTS if metric == "return" else EXTRA_POINTS
            found.curves[run.id] = thin(np.column_stack([steps, values]), points)
            found.scores[run.id] = float(values[-1])
            found.expected.add(run.id)
        folder, seconds = RunFolder(root, run.id), random.uniform(500, 700)
        folder.logs.mkdir(parents=True, exist_ok=True)
        folder.log(1).write_text("".join(f"loss {value!r}\n" for value in values[:250].tolist()))
        pace = [(seconds * share / 50, int(steps[-1] * share / 50)) for share in range(51)]
        command = ["python", "train.py", json.dumps(run.params), "--out", str(folder.work)]
        score = measured["return"].scores[run.id]
        result = Result(score, pace[-1][1], seconds, 1, pace, [], {"command": command}, {}, {})
        statuses.append(Status(run, folder, "finished", result))
    with patch("rlgrid.analysis.analysis.measure", return_value=measured):
        return ReportWriter(study, statuses, root / "report")


def seconds_to_build(report: ReportWriter) -> float:
    build, spent = explorer.build, []

    def timed(*arguments: Any) -> Any:
        start = time.process_time()
        built = build(*arguments)
        spent.append(time.process_time() - start)
        return built

    with patch.object(explorer, "build", timed):
        report.write_page()
    return spent[0]


def seconds_until_usable(browser: Any, page: Path) -> float:
    tab = Tab(browser, page)
    tab.panel()
    tab.select("[name=metric]", "cost")
    tab.settle()
    seconds = tab.value("performance.now()") / 1000
    assert tab.drawn("lines")["y"] and not tab.errors, tab.errors
    return seconds


def main(folder: Path) -> None:
    print("| Envs × variants × seeds | Page | Data, first | Data, again | Usable | Ratio |")
    print("| --- |" + " ---: |" * 5)
    base = 0.0
    with started("chromium") as browser:
        for shape in STUDIES:
            (root := folder / "x".join(map(str, shape))).mkdir(parents=True)
            report = made_up(root, *shape)
            first, again = seconds_to_build(report), seconds_to_build(report)
            page = report.folder / "index.html"
            usable = statistics.median(seconds_until_usable(browser, page) for _ in range(REPEATS))
            base = base or usable
            print(
                f"| {' × '.join(map(str, shape))} | {page.stat().st_size / 1e6:.1f} MB "
                f"| {first:.1f} s | {again:.1f} s | {usable:.1f} s | {usable / base:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve())
