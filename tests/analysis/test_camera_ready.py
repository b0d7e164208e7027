"""Figures at a column's width, and a two-column paper from all that the report writes for one."""

import re
import shutil
import subprocess
from itertools import combinations
from unittest.mock import patch

import pytest
from made_up_runs import TRAINER, MadeUpStudy
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from rlgrid import UserError
from rlgrid.analysis.figures.canvas import Canvas

ENVS = ["HalfCheetah-v5", "dm_control/quadruped-run-v0", "ALE/MontezumaRevenge-v5", "A_b", "C", "D"]
SIZES = [1e4, -0.0125, 1, 500, 3e6, 1]
MODELS = {
    "ppo": {"params": {"net": [64, 64], "api_key": "s3cr3t0fth3lab"}},
    "ours_with_a_long_name & 100%": {"sweep": {"learning_rate": [1e-4, 3e-4, 1e-3]}},
}
PAPER = r"""
\documentclass[twocolumn]{article}
\usepackage[textwidth=6.75in,columnsep=0.25in]{geometry}
\usepackage{booktabs,graphicx}
\input{numbers}
\begin{document}
We ran \result{runs} runs. \result{leader} wins, and PPO is
\result{ppo/ours_with_a_long_name---100-[learning_rate=0.001]/verdict} it.
PPO scores \result[study]{A_b/ppo/mean} \resultinterval{A_b/ppo/mean} there,
at a cost of $\result{cost/A_b/ppo/mean}$.
See Tables \ref{tab:study:table}, \ref{tab:study:envs:cost}, \ref{tab:study:ablation},
\ref{tab:study:hyperparameters} and \ref{tab:study:compute}.
\clearpage
\input{table}\input{envs}\input{ablation}\clearpage\input{hyperparameters}\input{compute}
FIGURES
\end{document}
"""


def made_up(root, figures, envs=ENVS):
    study = MadeUpStudy(
        root,
        envs=["first", *envs[2:]],
        suites={"first": {"envs": envs[:2]}},
        models=MODELS,
        seeds=4,
        steps=1_000_000,
        overrides=[{"when": {"env": ENVS[2], "model": "ppo"}, "params": {"gamma": 0.9}}],
        trainers={"t": TRAINER | {"metrics": {"kind": "eval", "also": "cost"}}},
        report={"figures": figures, "reference": "ppo"},
    )
    study.also = lambda run, step: {"cost": 7.0 + run.seed}
    for run in study.study.runs:
        rate = run.params.get("learning_rate", 0)
        final = SIZES[ENVS.index(run.env)] * (1 + 1000 * rate + run.seed / 10)
        study.finish(run, [(0, 0.0), (500_000, final / 2), (1_000_000, final)])
    return study


def faults_of(figure, smallest):
    """Yields each text that is cut off, too small, or on top of another."""
    FigureCanvasAgg(figure).draw()
    unused = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        drawn = {tick.label1 for tick in axis._update_ticks()}
        unused |= {tick.label1 for tick in axis.majorTicks + axis.minorTicks} - drawn
    texts = [
        t for t in figure.findobj(Text) if t.get_visible() and t.get_text() and t not in unused
    ]
    boxes = {text: text.get_window_extent().padded(-1.5) for text in texts}
    for text, box in boxes.items():
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)):
            yield f"cut off: {text}"
        if text.get_fontsize() < smallest:
            yield f"{text.get_fontsize():.1f} pt: {text}"
    for first, second in combinations(texts, 2):
        are_slanted = first.get_rotation() == second.get_rotation() == 45
        if boxes[first].overlaps(boxes[second]) and not are_slanted:
            yield f"{first} overlaps {second}"


@pytest.fixture
def drawn(monkeypatch):
    """The size and the faults of each figure that is drawn."""
    found, render = [], Canvas.render

    def rendering(canvas):
        files = render(canvas)
        found.append((canvas.figure.get_size_inches(), list(faults_of(canvas.figure, 5))))
        return files

    monkeypatch.setattr(Canvas, "render", rendering)
    return found


@pytest.mark.parametrize(
    ("figures", "inches", "envs"),
    [
        ({"width": "3.25in", "font": "sans-serif", "size": 8}, 3.25, 6),
        ({"width": "8.255cm"}, 3.25, 3),
        ({"width": "397.485pt", "size": "10pt"}, 5.5, 4),
    ],
)
def test_each_figure_has_the_width_and_nothing_cut_or_overlapping(
    tmp_path, drawn, figures, inches, envs
):
    made_up(tmp_path, figures, ENVS[:envs]).write()
    assert len(drawn) >= 10
    assert [fault for _, faults in drawn for fault in faults] == []
    assert all(width == pytest.approx(inches) and height < 9 for (width, height), _ in drawn)


@pytest.mark.parametrize("figures", [{"width": "3.25in", "font": "sans-serif", "size": 8}, {}])
def test_long_names_are_whole_and_no_height_is_wasted(tmp_path, figures):
    name = "PPO with random network distillation β (ours)"
    report = {"figures": figures, "labels": {"a": name}}
    study = MadeUpStudy(tmp_path, envs=ENVS[:3], models=list("abcdefg"), seeds=3, report=report)
    study.finish_all(lambda run: ord(run.model) + run.seed)
    with patch.object(Canvas, "render", autospec=True, side_effect=Canvas.render) as render:
        study.write()
    for figure in (call.args[0].figure for call in render.call_args_list):
        assert list(faults_of(figure, 5)) == [] and figure.get_figheight() < 6
        texts = [" ".join(text.get_text().split()) for text in figure.findobj(Text)]
        assert name in texts and not any("…" in text for text in texts)
        for legend in figure.legends:
            tallest = max(axes.get_tightbbox().y1 for axes in figure.axes)
            assert 0 < legend.get_window_extent().y0 - tallest < 0.25 * figure.dpi


def test_a_paper_in_two_columns_builds_from_all_files(tmp_path, require):
    require(shutil.which("pdflatex"), "pdflatex is not installed")
    study = made_up(tmp_path, {"width": "3.25in", "size": 8})
    study.write()
    names = [path.relative_to(study.report) for path in study.report.glob("figures/*.pdf")]
    figures = "".join(rf"\noindent\includegraphics{{{name}}}\par" + "\n" for name in sorted(names))
    (study.report / "paper.tex").write_text(PAPER.replace("FIGURES", figures))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    for _ in range(2):
        answer = subprocess.run(command, cwd=study.report, capture_output=True, text=True)
        assert answer.returncode == 0, answer.stdout[-2000:]
    assert not re.findall(r".*(?:Overfull|undefined|multiply defined).*", answer.stdout)

    numbers = (study.report / "numbers.tex").read_text()
    assert r"\rlgridset{A_b/ppo/mean}{575}{" in numbers
    assert re.search(r"\{A_b/ours\S*=0.001\]/ppo/lead\}\{500\}", numbers)
    assert re.search(r"\{ppo/ours\S*=0.001\]/verdict\}\{behind\}", numbers)
    settings = (study.report / "hyperparameters.md").read_text()
    assert r"| learning\_rate | 0.001 | 0.0001, 0.0003, 0.001 |" in settings
    assert "| gamma (ALE/MontezumaRevenge-v5) | 0.9 |" in settings and "s3cr3t" not in settings
    (study.report / "paper.tex").write_text(PAPER.replace("A_b/ppo/mean", "A/ppo"))
    answer = subprocess.run(command, cwd=study.report, capture_output=True, text=True)
    assert answer.returncode and "has no key A/ppo" in answer.stdout
    assert "documentation" not in answer.stdout


@pytest.mark.parametrize(
    ("figures", "problem"),
    [({"width": 3.25}, "with its unit"), ({"width": "1in"}, "must be 2.7in to 24in")],
)
def test_a_width_that_cannot_work_is_refused(tmp_path, figures, problem):
    with pytest.raises(UserError, match=problem):
        MadeUpStudy(tmp_path, report={"figures": figures})
