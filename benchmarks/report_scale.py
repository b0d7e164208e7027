"""CPU time and memory of the report, from a small study to 5,000 runs.

Each report is written by a process of its own, so imports count.
Usage: python benchmarks/report_scale.py
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rlgrid.runs import scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run
from rlgrid.runs.status import read_status
from rlgrid.study import ResolvedStudy, load_study

# Envs, variants, seeds, and points per run.
STUDIES = [
    (2, 2, 3, 20),
    (10, 5, 10, 1000),
    (10, 5, 100, 1000),
    (100, 5, 10, 1000),
    (5, 200, 5, 1000),
    (1, 2, 2, 1_000_000),
]


def finish(run: Run, root: Path, points: int) -> None:
    import numpy as np

    random = np.random.default_rng(int(run.hash, 16))
    rise = 1 - np.exp(-np.linspace(0, 4, points))
    returns = (random.uniform(50, 100) * rise + random.normal(0, 5, points)).tolist()
    folder = RunFolder(root, run.id)
    settings = {**run.trainer["metrics"], "min_progress": run.min_progress}
    del settings["also"]
    pace = [(0.0, 0), (600.0, 100 * points)]
    folder.write_result(Result(returns[-1], 100 * points, 600, 1, pace, [], {}, {}, settings))
    rows = "".join(f"{100 * step},{value!r}\n" for step, value in enumerate(returns, start=1))
    folder.curve_csv.write_text(f"step,return\n{rows}")


def measure(root: Path) -> dict[str, float]:
    study = ResolvedStudy.of(load_study(root / "study.yaml"))
    statuses = [read_status(run, RunFolder(root, run.id)) for run in study.runs]
    assert sum(not status.result for status in statuses) <= 1, "the made-up runs are not valid"
    with patch.object(scoring, "points", wraps=scoring.points) as points:
        start = time.process_time()
        from rlgrid.analysis.report import ReportWriter  # loading its libraries is part of the cost

        report = ReportWriter(study, statuses, root / "report")
        report.write_tables()
        report.write_page()
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"seconds": seconds, "read": points.call_count, "megabytes": megabytes}


def in_new_process(root: Path) -> Any:
    return json.loads(subprocess.check_output([sys.executable, __file__, root]))


def main() -> None:
    print("| Envs × variants × seeds | Points | First | One more run | Read | Memory |")
    print("| --- |" + " ---: |" * 5)
    for envs, variants, seeds, points in STUDIES:
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            settings = {
                "envs": [f"Env{index}" for index in range(envs)],
                "models": "ppo",
                "sweep": {"width": list(range(variants))},
                "seeds": seeds,
                "steps": 100 * points,
            }
            (root / "study.yaml").write_text(json.dumps(settings))
            *runs, last = load_study(root / "study.yaml").runs
            for run in runs:
                finish(run, root, points)
            first = in_new_process(root)
            finish(last, root, points)
            more = in_new_process(root)
        print(
            f"| {envs} × {variants} × {seeds} = {len(runs) + 1:,} | {points:,} "
            f"| {first['seconds']:.1f} s | {more['seconds']:.1f} s | {more['read']} "
            f"| {max(first['megabytes'], more['megabytes']):.0f} MB |"
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(Path(sys.argv[1]))))
    else:
        main()
