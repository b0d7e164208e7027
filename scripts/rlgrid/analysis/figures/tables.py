"""The report's tables for programs."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from rlgrid.analysis import trials
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.stats.estimates import Array
from rlgrid.analysis.text import for_spreadsheet
from rlgrid.files import write_text, writing
from rlgrid.runs.scale import RETURN


def write_csv_files(folder: Path, analysis: Analysis) -> None:
    _write(folder / "runs.csv", analysis.runs(), exact=True)
    _write(folder / "summary.csv", analysis.summary())
    published = (
        [run.env, run.model, run.seed, run.points[-1][0] if run.points else "", run.score, run.path]
        for run in analysis.published.runs
    )
    _write(folder / "baselines.csv", _frame("env model seed steps score path", published), True)
    if analysis.study.tuned:
        root = analysis.statuses[0].folder.root
        _write(folder / "trials.csv", trials.frame(analysis.study, root), exact=True)
    else:
        (folder / "trials.csv").unlink(missing_ok=True)

    main = analysis.main
    pairs = ([*pair, *estimate] for pair, estimate in main.improvements.items())
    _write(folder / "improvement.csv", _frame("model other probability low high", pairs))
    efficiency = main.efficiency
    for name, columns, curves in [
        ("profiles", "threshold share", main.profiles),
        ("efficiency", "step iqm" if efficiency.in_steps else "percent iqm", efficiency.curves),
    ]:
        rows = ([model, *point] for model, curve in curves.items() for point in curve.tolist())
        _write(folder / f"{name}.csv", _frame(f"model {columns} low high", rows))

    runs, measured = [status.run for status in analysis.statuses], analysis.measured
    returns = (([r.env, r.label, r.seed], measured[RETURN].curves.get(r.id)) for r in runs)
    _write_curves(folder / "curves.csv", "env,model,seed,step,return", returns)
    extra = (
        ([run.env, run.label, run.seed, metric], measured[metric].curves.get(run.id))
        for metric in analysis.study.metrics[1:]
        for run in runs
    )
    _write_curves(folder / "metrics.csv", "env,model,seed,metric,step,value", extra)


def _write_curves(
    path: Path, header: str, curves: Iterable[tuple[list[Any], Array | None]]
) -> None:
    """By way of JSON, whose library spells millions of numbers ten times as fast as Python."""
    with writing(path, durable=False) as file:
        file.write(f"{header}\n".encode())
        for names, curve in curves:
            if curve is None or not len(curve):
                continue
            cells = io.StringIO()
            csv.writer(cells).writerow([*map(for_spreadsheet, names), ""])
            start = cells.getvalue().rstrip().encode()
            rows = orjson.dumps(np.ascontiguousarray(curve), option=orjson.OPT_SERIALIZE_NUMPY)
            rows = rows[2:-2].replace(b".0,", b",").replace(b"null", b"nan")
            file.write(start + rows.replace(b"],[", b"\n" + start) + b"\n")


def _frame(columns: str, rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=columns.split())


def _write(path: Path, frame: pd.DataFrame, exact: bool = False) -> None:
    """Statistics get 12 digits, which hides the rounding errors of their sums."""
    frame = frame.map(for_spreadsheet).rename(columns=for_spreadsheet)
    text = frame.to_csv(index=False, lineterminator="\n", float_format=None if exact else "%.12g")
    write_text(path, text, durable=False)
