"""The report's tables: CSV for programs, Markdown and LaTeX for papers."""

import csv
import io
import json
import math
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rlgrid.analysis.baselines import Published
from rlgrid.analysis.comparison import Comparison, Scope
from rlgrid.analysis.estimates import Array, Estimate
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.text import counted, for_latex, for_markdown, for_spreadsheet, number
from rlgrid.files import replacing, write_text
from rlgrid.runs.status import Status

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
SCALES = {
    "references": "normalised by each env's reference scores",
    "own range": "normalised by the study's own range on each env",
    "mixed": "normalised by reference scores or, where there are none, the study's own range",
}
DIVERGED = "A diverged run counts as the worst outcome on its env."
NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


def write_runs(folder: Path, statuses: list[Status], evidence: Evidence) -> None:
    columns = "env model seed state steps score normalized path diverged seconds commit"
    rows = []
    for status in statuses:
        run, result = status.run, status.result
        score = result.score if result else None
        outcome = evidence.worst[run.env] if score is None else score
        rows.append(
            [
                *(run.env, run.label, run.seed, status.state, status.step, score),
                result and float(evidence.normalized(run.env, outcome)),
                status.folder.relative.as_posix(),
                result and result.score is None,
                result and result.seconds,
                result and " ".join(result.commits),
                *(json.dumps(run.params, ensure_ascii=False), command(status), status.error),
                " ".join(status.snapshots),
            ]
        )
    _write(folder, "runs.csv", f"{columns} params command error code", rows, exact=True)


def command(status: Status) -> str:
    return shlex.join(status.result.provenance.get("command", [])) if status.result else ""


def write_curves(folder: Path, statuses: list[Status], curves: dict[str, Array]) -> None:
    """Run by run, since a table of millions of rows is slow to build and large."""
    with (
        replacing(folder / "curves.csv") as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        file.write("env,model,seed,step,return\n")
        for run in (status.run for status in statuses if status.run.id in curves):
            cells = io.StringIO()
            csv.writer(cells).writerow(map(for_spreadsheet, [run.env, run.label, run.seed]))
            name = cells.getvalue().rstrip()
            steps, values = curves[run.id].T
            points = zip(steps.astype(int).tolist(), values.tolist(), strict=True)
            file.write("".join([f"{name},{step},{value!r}\n" for step, value in points]))


def write_baselines(folder: Path, published: Published) -> None:
    rows = (
        [run.env, run.model, run.seed, run.points[-1][0] if run.points else "", run.score, run.path]
        for run in published.runs
    )
    _write(folder, "baselines.csv", "env model seed steps score path", rows, exact=True)


def write_statistics(folder: Path, comparison: Comparison) -> None:
    summary = [
        [
            *(scope.name, model, statistic, *estimate, *row.count),
            *(scope.kind, len(scope.envs), comparison.evidence.scale(scope.envs)),
            *row.raw.get(statistic, NO_ESTIMATE),
        ]
        for scope in [comparison.overall, *comparison.suites, *comparison.envs]
        for model, row in scope.rows.items()
        for statistic, estimate in row.normalized.items()
    ]
    columns = "scope model statistic value low high n expected diverged kind envs scale"
    _write(folder, "summary.csv", f"{columns} raw raw_low raw_high", summary)

    pairs = ([*pair, *estimate] for pair, estimate in comparison.improvements.items())
    _write(folder, "improvement.csv", "model other probability low high", pairs)
    efficiency = comparison.efficiency
    for name, columns, curves in [
        ("profiles", "threshold share", comparison.profiles),
        ("efficiency", "step iqm" if efficiency.in_steps else "percent iqm", efficiency.curves),
    ]:
        rows = ([model, *point] for model, curve in curves.items() for point in curve.tolist())
        _write(folder, f"{name}.csv", f"model {columns} low high", rows)


def write_main_table(folder: Path, comparison: Comparison) -> None:
    groups = comparison.groups
    header = ["Envs", "Model", *TITLES.values(), "n"]
    markdown = [_joined(header), "| --- | --- |" + " ---: |" * 5]
    latex = [r"\begin{tabular}{llrrrrr}", r"\toprule", " & ".join(header) + r" \\"]
    for scope in groups:
        latex.append(r"\midrule")
        for index, model in enumerate(in_order(scope)):
            row, names = scope.rows[model], ["" if index else scope.name, model]
            estimates = [row.normalized.get(statistic) for statistic in TITLES]
            texts = [*map(for_markdown, names), *map(with_interval, estimates), str(row.count)]
            markdown.append(_joined(texts))
            texts = [*map(for_latex, names), *map(_latex_estimate, estimates), str(row.count)]
            latex.append(" & ".join(texts) + r" \\")
    scale = SCALES[comparison.evidence.scale(comparison.evidence.envs)]
    compared = "; ".join(f"{scope.name}: {counted(len(scope.envs), 'env')}" for scope in groups)
    caption = (
        f"Final scores, {scale}, with {comparison.method.NAME}. n: runs counted / expected. "
        + f"{DIVERGED} " * any(row.count.diverged for row in groups[0].rows.values())
        + f"Compared on {compared}."
    )
    write_text(
        folder / "table.md", "\n".join([*markdown, "", for_markdown(caption), ""]), durable=False
    )
    opening = [r"% Needs \usepackage{booktabs}.", r"\begin{table*}", r"\centering\small"]
    ending = [r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""]
    lines = [*opening, rf"\caption{{{for_latex(caption)}}}", *latex, *ending]
    write_text(folder / "table.tex", "\n".join(lines), durable=False)


def in_order(scope: Scope) -> list[str]:
    """Best first; models without scores last."""
    return list(dict.fromkeys([*scope.ranking, *scope.rows]))


def interval(estimate: Estimate, like: float = 1) -> str:
    low, high = number(estimate.low, like), number(estimate.high, like)
    return f"[{low}, {high}]" if estimate.has_interval else ""


def with_interval(estimate: Estimate | None) -> str:
    return f"{number(estimate.value)} {interval(estimate)}".strip() if estimate else "–"


def _latex_estimate(estimate: Estimate | None) -> str:
    if not estimate:
        return "--"
    return (
        f"${number(estimate.value)}$"
        + rf" {{\tiny ${interval(estimate)}$}}" * estimate.has_interval
    )


def _joined(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _write(
    folder: Path, name: str, columns: str, rows: Iterable[Sequence[Any]], exact: bool = False
) -> None:
    """Statistics get 12 digits, which hides the rounding errors of their sums."""
    frame = pd.DataFrame([list(map(for_spreadsheet, row)) for row in rows], columns=columns.split())
    digits = None if exact else "%.12g"
    write_text(
        folder / name,
        frame.to_csv(index=False, lineterminator="\n", float_format=digits),
        durable=False,
    )
