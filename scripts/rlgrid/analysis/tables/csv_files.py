"""The report's CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from rlgrid.analysis import trials
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.curves import as_curve
from rlgrid.analysis.stats.estimates import Array
from rlgrid.files import write_text, writing
from rlgrid.runs.scale import RETURN


def write_csv_files(folder: Path, analysis: Analysis) -> None:
    _write(folder / "runs.csv", analysis.runs(), exact=True)
    _write(folder / "summary.csv", analysis.summary())
    published = (
        [run.env, run.model, run.seed, run.points[-1][0] if run.points else "", run.score, run.path]
        for run in analysis.published.runs
    )
    header = "env model seed steps score path"
    _write(folder / "baselines.csv", _frame(header, published), exact=True)
    if analysis.study.tuned:
        _write(folder / "trials.csv", trials.frame(analysis.study, analysis.root), exact=True)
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

    runs = [status.run for status in analysis.statuses]
    measured = analysis.measured
    returns = (([r.env, r.label, r.seed], measured[RETURN].curves.get(r.id)) for r in runs)
    _write_curves(folder / "curves.csv", "env,model,seed,step,return", returns)
    live = (([s.run.env, s.run.label, s.run.seed], as_curve(s.returns)) for s in analysis.running)
    _write_curves(folder / "running.csv", "env,model,seed,step,return", live)
    extra = (
        ([run.env, run.label, run.seed, metric], measured[metric].curves.get(run.id))
        for metric in analysis.study.metrics[1:]
        for run in runs
    )
    _write_curves(folder / "metrics.csv", "env,model,seed,metric,step,value", extra)


def _write_curves(path: Path, head: str, curves: Iterable[tuple[list[Any], Array | None]]) -> None:
    with writing(path, durable=False) as file:
        file.write(f"{head}\n".encode())
        for names, curve in curves:
            if curve is None or not len(curve):
                continue
            cells = io.StringIO()
            csv.writer(cells).writerow([*map(_for_spreadsheet, names), ""])
            prefix = cells.getvalue().rstrip().encode()
            file.write(_curve_rows(prefix, curve))


def _curve_rows(prefix: bytes, curve: Array) -> bytes:
    steps, values = curve.T
    # msgspec formats floats ten times as fast as Python, but writes nan as null and 1e+16 as 1e16.
    numbers = msgspec.json.encode(values.tolist())[1:-1]
    numbers = numbers.replace(b"null", b"nan").replace(b"e", b"e+").replace(b"e+-", b"e-")
    line_start = prefix.replace(b"%", b"%%") + b"%d,"
    without_steps = line_start + numbers.replace(b",", b"\n" + line_start) + b"\n"
    return without_steps % tuple(steps.astype(int).tolist())


def _frame(columns: str, rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=columns.split())


def _write(path: Path, frame: pd.DataFrame, exact: bool = False) -> None:
    """Write a CSV file. Unless `exact`, numbers get 12 digits, which hides errors of rounding."""
    frame = frame.map(_for_spreadsheet).rename(columns=_for_spreadsheet)
    text = frame.to_csv(index=False, lineterminator="\n", float_format=None if exact else "%.12g")
    write_text(path, text, durable=False)


def _for_spreadsheet(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
