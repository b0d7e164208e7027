"""The figures that compare models across envs."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.evidence import Count
from rlgrid.analysis.figures.canvas import WIDTH, Canvas, text_width
from rlgrid.analysis.figures.gallery import Gallery, Picture
from rlgrid.analysis.figures.paper_tables import TITLES
from rlgrid.analysis.figures.style import Style
from rlgrid.analysis.figures.sweeps import Sweep
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.analysis.text import counted, shorten
from rlgrid.credentials import without_evident
from rlgrid.runs.run import folder_name
from rlgrid.runs.scale import RETURN

ROW = 0.2  # inches for each model in a figure of intervals
MAX_PANELS = 12
AXIS_LABELS = {
    "references": "Normalised score",
    "own range": "Score (study's own range)",
    "mixed": "Score (partly own range)",
}


def _folder(metric: str) -> str:
    """Never the name of a figure's file."""
    return folder_name(f"{metric}/" if metric.endswith((".png", ".pdf")) else metric)


class Figures:
    def __init__(self, comparison: Comparison, style: Style, gallery: Gallery) -> None:
        self.comparison, self.names, self.gallery = comparison, style, gallery
        self.method_name, metric = comparison.method.NAME, comparison.evidence.name
        self.prefix = "" if metric == RETURN else f"{_folder(metric)}/"
        self.score_label = self._axis_label(comparison.overall.envs)
        self.iqm_label = self._axis_label(comparison.overall.envs, "IQM ")

    def style(self, model: str) -> dict[str, Any]:
        return {"color": self.names.colour(model), "marker": self.names.marker(model)}

    def label(self, model: str, count: Count) -> str:
        return f"{self.names.short[model]} (n = {count})"

    def _axis_label(self, envs: list[str], statistic: str = "") -> str:
        evidence = self.comparison.evidence
        label, name = AXIS_LABELS[evidence.scale(envs)], self.names.label(evidence.name)
        if name != RETURN:
            return f"{shorten(name, 24)}: {statistic}{label.lower()}"
        return statistic + label.lower() if statistic else label

    def _save(self, canvas: Canvas, name: str, caption: str) -> Picture:
        return self.gallery.add(self.prefix + name, caption, canvas)

    def line(self, axes: Axes, model: str, rows: Array, **extra: Any) -> None:
        """(x, value, low, high) rows. Markers tell the models apart without colour."""
        style, (x, value, low, high) = self.style(model), rows.T
        axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
        every = max(1, len(x) // 5)
        marked = range((len(x) - 1 - 2 * self.comparison.shown.index(model)) % every, len(x), every)
        axes.plot(x, value, markevery=list(marked), **style, **extra)

    def intervals(self) -> list[Picture]:
        runs = sum(row.count.n for row in self.comparison.overall.rows.values())
        if runs == 1 and len(self.comparison.evidence.envs) == 1:
            return []  # a single score, four times over
        shown = list(dict.fromkeys([*self.comparison.ranked, *self.comparison.shown]))
        scopes = [scope for scope in self.comparison.groups[:MAX_PANELS] if scope.ranking]
        whole = [scope for scope in scopes if scope.kind == "all"]
        suites, pictures = self.names.cut(self.comparison.evidence.suites, 24), []
        for name, part in [("intervals", whole), ("intervals-suites", scopes[len(whole) :])]:
            if not part:
                continue
            models = [[model for model in shown if model in scope.rows] for scope in part]
            labels = [[self.label(m, s.rows[m].count) for m in shown if m in s.rows] for s in part]
            left = 0.15 + max((text_width(label) for row in labels for label in row), default=0)
            heights = [ROW * len(row) + 0.12 for row in models]
            canvas = Canvas(heights, len(TITLES), left=min(left, WIDTH / 2), gap=(0.22, 0.45))
            for row, scope in enumerate(part):
                for column, (statistic, title) in enumerate(TITLES.items()):
                    axes = canvas.panel(row * len(TITLES) + column)
                    estimates = [scope.rows[m].normalized.get(statistic) for m in models[row]]
                    self._bars(axes, models[row], estimates, [] if column else labels[row])
                    axes.set_title(title)
                    if not column and scope.kind == "suite":
                        heading = f"{suites[scope.name]}  "
                        axes.set_title(heading, loc="left", ha="right", weight="bold")
            envs = [env for scope in part for env in scope.envs]
            label = self._axis_label(envs)
            middle, bottom = (1 + canvas.left / WIDTH) / 2, 0.08 / canvas.figure.get_figheight()
            canvas.figure.text(middle, bottom, label, ha="center")
            meaning = self.names.meaning(self.comparison.evidence)
            caption = (
                f"{f'Scores{meaning}' if meaning else 'Final scores'} "
                f"on {counted(len(envs), 'env')}{', by suite' * (part is not whole)}, "
                f"with {self.method_name}. A smaller optimality gap is better."
            )
            pictures.append(self._save(canvas, name, caption))
        return pictures

    def improvement(self) -> list[Picture]:
        pairs, overall = self.comparison.improvements, self.comparison.overall
        if not pairs:
            return []
        if len(pairs) > MAX_PANELS:
            pairs = {pair: value for pair, value in pairs.items() if pair[0] == overall.ranking[0]}
        names = {model: self.label(model, row.count) for model, row in overall.rows.items()}
        firsts, seconds = ([names[pair[side]] for pair in pairs] for side in (0, 1))
        left, right = (min(2.6, 0.15 + max(map(text_width, side))) for side in (firsts, seconds))
        canvas = Canvas([ROW * len(pairs) + 0.12], width=min(WIDTH, left + right + 3), left=left)
        canvas.panel_width -= right - 0.15
        axes = canvas.panel()
        self._bars(axes, [pair[0] for pair in pairs], list(pairs.values()), firsts)
        beside = axes.get_yaxis_transform()
        for row, label in enumerate(seconds):
            axes.text(1.03, row, label, transform=beside, va="center")
        axes.axvline(0.5, color="#555555", linewidth=0.7, linestyle="--")
        axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="P(left > right)")
        axes.set_title("Probability of improvement")
        caption = (
            "The chance that a run of the model on the left beats one of the model on the right, "
            f"on an env picked at random, with {self.method_name}. It does not say by how much."
        )
        return [self._save(canvas, "improvement", caption)]

    def profiles(self) -> list[Picture]:
        if all(row.count.n < 3 for row in self.comparison.overall.rows.values()):
            return []  # a step or two say no more than the table
        caption = (
            "Performance profiles: the share of runs that score above τ, with pointwise "
            f"{self.method_name}. A model whose line is higher everywhere is better at every level."
        )
        labels = (f"{self.score_label} τ", "Share of runs above τ")
        return self._lines("profiles", self.comparison.profiles, labels, caption)

    def efficiency(self) -> list[Picture]:
        efficiency = self.comparison.efficiency
        if len(self.comparison.overall.envs) < 2:  # the env's own curve says the same
            return []
        caption = (
            "Sample efficiency: the IQM across envs during training, with pointwise "
            f"{self.method_name}. A line spans the steps that all its runs cover."
        )
        x_label = "Env steps" if efficiency.in_steps else "Percent of each env's steps"
        labels = (x_label, self.iqm_label)
        return self._lines("efficiency", efficiency.curves, labels, caption)

    def sweeps(self, sweeps: list[Sweep]) -> list[Picture]:
        sweeps = [sweep for sweep in sweeps if any(sweep.variants.values())][:MAX_PANELS]
        if not sweeps:
            return []
        overall, columns = self.comparison.overall, min(len(sweeps), 3)
        heights = [1.5] * math.ceil(len(sweeps) / columns)
        ticks = [sweep.ticks(without_evident) for sweep in sweeps]
        width = min(WIDTH, 3.3 * columns)
        canvas = Canvas(heights, columns, width=width, gap=(0.45, 0.65), ticks=ticks)
        titles = self.names.cut((sweep.model for sweep in sweeps), 14)
        params = self.names.cut((sweep.param for sweep in sweeps), 30)
        for index, sweep in enumerate(sweeps):
            axes, family = canvas.panel(index), self.comparison.evidence.family
            best = next((m for m in self.comparison.ranked if family[m] == sweep.model), None)
            colour = self.style(best)["color"] if best else "#555555"
            places = {x: models for x, models in enumerate(sweep.variants.values()) if models}
            iqm = {m: overall.rows[m].normalized["iqm"] for ms in places.values() for m in ms}
            others = [(x, iqm[m].value) for x, models in places.items() for m in models[1:]]
            axes.plot([x for x, _ in others], [y for _, y in others], ".", color="#aaaaaa")
            value, low, high = zip(*(iqm[models[0]] for models in places.values()), strict=True)
            axes.vlines(list(places), low, high, color=colour, linewidth=3, alpha=0.4)
            axes.plot(list(places), value, "o", color=colour)
            canvas.name_ticks(axes, index, sweep.best)
            axes.set(xlabel=params[sweep.param], title=f"{titles[sweep.model]} (n = {sweep.count})")
            if index % columns == 0:
                axes.set_ylabel(self.iqm_label)
        caption = (
            "For each value of a swept param, the best variant, and in grey the variants that "
            f"differ from it in other params. Bars are {self.method_name}."
        )
        return [self._save(canvas, "sweeps", caption)]

    def _bars(
        self, axes: Axes, models: list[str], estimates: Sequence[Estimate | None], labels: list[str]
    ) -> None:
        axes.use_sticky_edges = False
        for row, (model, estimate) in enumerate(zip(models, estimates, strict=True)):
            if estimate is None:
                continue
            colour = self.style(model)["color"]
            if estimate.has_interval:
                bar: dict[str, Any] = {"linewidth": 8, "alpha": 0.55, "solid_capstyle": "butt"}
                axes.plot(estimate[1:], [row, row], color=colour, **bar)
            axes.plot(
                [estimate.value], [row], "|", color=colour, markersize=11, markeredgewidth=1.6
            )
        axes.set_yticks(range(len(labels)), labels, fontsize="medium")
        axes.set_ylim(len(models) - 0.4, -0.6)
        axes.margins(x=0.1)
        axes.yaxis.grid(False)
        axes.tick_params(axis="y", length=0, pad=4)
        axes.spines["left"].set_visible(False)

    def _lines(
        self, name: str, curves: dict[str, Array], labels: tuple[str, str], caption: str
    ) -> list[Picture]:
        if not curves:
            return []
        table = self.comparison.overall.rows
        legend = [(self.label(model, table[model].count), self.style(model)) for model in curves]
        canvas = Canvas(
            [2.0], width=WIDTH if len(legend) > 4 else 4.6, legend=legend, title_lines=0
        )
        axes = canvas.panel()
        for model, rows in curves.items():
            self.line(axes, model, rows)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.margins(x=0.01)
        return [self._save(canvas, name, caption)]
