"""Further metrics, their direction, the tables for papers, and labels and colours."""

import math
import re
import shutil
import subprocess

import pytest
from made_up_runs import TRAINER, MadeUpStudy
from scipy import stats

from rlgrid import UserError
from rlgrid.analysis import learning_curves
from rlgrid.analysis.report import Report
from rlgrid.analysis.text import short_label

COSTS = {"safe": 10, "bold": 50}
WITH_COST = {"t": TRAINER | {"metrics": {"kind": "eval", "also": {"cost": "charts/cost"}}}}


def costly(root, score=lambda run: COSTS[run.model] * 2 + run.seed, **settings):
    """The bold model earns more, and costs more."""
    made = MadeUpStudy(root, **{"models": list(COSTS), "seeds": 5} | settings)
    made.also = lambda run, step: {"charts/cost": COSTS[run.model] + run.seed + (100 - step) / 10}
    made.finish_all(score)
    made.edit(trainers=WITH_COST)
    return made


def tables(made):
    report = Report(made.study, made.statuses(), made.report)
    report.write_tables()
    return report


def raw(made, metric, model):
    (row,) = made.rows("summary.csv", metric=metric, model=model, kind="env", statistic="mean")
    return float(row["raw"])


def test_a_cost_that_is_declared_later_gets_its_tables_and_figures_and_can_rank(tmp_path):
    made = costly(tmp_path)
    made.edit(report={"rank_by": "cost", "lower_is_better": "cost", "reference": "safe"})
    page = made.write()

    assert "safe is ahead of bold, by cost" in page
    assert [float(row["cost"]) for row in made.rows("runs.csv", seed="1")] == [11, 51]
    assert (raw(made, "cost", "safe"), raw(made, "return", "safe")) == (12, 22)
    assert [row["value"] for row in made.rows("metrics.csv", model="bold", seed="0")] == [
        *("60.0", "55.0", "50.0")
    ]
    assert "| A | **12.00** [" in (made.report / "envs.md").read_text()
    assert (made.report / "figures/cost/curves.pdf").exists()
    welch = stats.ttest_ind(range(50, 55), range(10, 15), equal_var=False).confidence_interval()
    assert (
        f"**40.00** [{welch.low:.2f}, {welch.high:.2f}]"
        in (made.report / "ablation.md").read_text()
    )


@pytest.mark.parametrize("normalize", [{}, {"A": [0, 200]}])
def test_lower_may_be_better_for_the_return_and_diverging_is_then_high(tmp_path, normalize):
    def score(run):
        return math.nan if (run.model, run.seed) == ("safe", 0) else COSTS[run.model] + run.seed

    made = costly(tmp_path, score, normalize=normalize)
    made.edit(report={"lower_is_better": ["return", "cost"]})
    analysis = tables(made).analysis
    assert analysis.main.overall.ranking == ["safe", "bold"]
    assert analysis.evidence["return"].worst["A"] == (200 if normalize else 108)
    assert raw(made, "cost", "safe") == (108 + 11 + 12 + 13 + 14) / 5


def test_a_metric_that_no_run_logged_is_named_and_stops_nothing(tmp_path):
    made = costly(tmp_path, seeds=1)
    made.edit(trainers={"t": TRAINER | {"metrics": {"kind": "eval", "also": "charts/cots"}}})
    assert re.search("No charts/cots for 2 runs.*Did you mean &#39;charts/cost", made.write())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"report": {"rank_by": "cots"}}, "report.rank_by: 'cots'.*Did you mean 'cost'"),
        ({"evaluations": {"cost": {}}}, "evaluations.cost: the tables already have"),
        ({"trainers": {"t": TRAINER | {"metrics": {"also": ["steps"]}}}}, "my_steps: steps"),
        ({"report": {"colors": {"m": None}}}, "report.colors.m: .*in quotes"),
        ({"report": {"colors": {"m": "red;x"}}}, "expected a colour"),
    ],
)
def test_mistakes(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        MadeUpStudy(tmp_path, **{"trainers": WITH_COST} | settings)


def test_labels_and_colours_hold_and_a_model_keeps_its_colour(tmp_path):
    made = costly(tmp_path, seeds=2)
    first = {model: tables(made).style.colour(model) for model in COSTS}
    labels = {"safe": "Safe <b>(ours)", "A": "Arena", "new": "New", "bolt": "typo"}
    models = {"new": {"sweep": {"lr": [1, 2]}}, "named": {}, "bold": {}, "safe": {}}
    made.edit(models=models, report={"labels": labels, "colors": {"named": "teal"}})
    page, style = made.write(), tables(made).style

    assert {model: style.colour(model) for model in COSTS} == first
    assert len({style.colour(model) for model in style.slots}) == 5
    assert (style.colour("named"), style.label("new[lr=1]")) == ("#008080", "New[lr=1]")
    assert "Safe &lt;b&gt;(ours)" in page and "Did you mean &#39;bold" in page
    assert "| Arena |" in (made.report / "envs.md").read_text()
    assert made.rows("runs.csv", env="A", model="safe")


def test_only_the_curves_that_have_changed_are_drawn_again(tmp_path, monkeypatch):
    made = MadeUpStudy(tmp_path, envs=["A", "s"], suites={"s": {"envs": ["B"]}}, seeds=2)
    made.finish_all(lambda run: 1 + run.seed)
    made.write()
    drawn, draw = [], learning_curves._draw
    monkeypatch.setattr(learning_curves, "_draw", lambda *a: drawn.extend(a[1]) or draw(*a))
    made.finish(made.study.runs[1], [(0, 0.5), (100, 1)])
    made.write()
    assert drawn == ["B", "B"]
    made.edit(report={"colors": {"m": "teal"}})
    made.write()
    assert drawn[2:] == ["A", "B"] * 2


def test_the_latex_compiles_whatever_the_names_and_the_size(tmp_path, require):
    require(shutil.which("pdflatex"), "pdflatex is not installed")
    names = [r"a_b & 50% #1 {x} \y ~^ $z$ <|>", "[first]", "*", "PPO-λ ≥ é × 2", "e", "f", "g"]
    made = MadeUpStudy(tmp_path, envs=[f"[E_{i}]" for i in range(47)], models=names)
    made.finish_all(lambda run: int(run.hash[:3], 16) * 10.0 ** (int(run.hash[3], 16) - 8))
    made.edit(report={"reference": names[0]})
    tables(made)
    inputs = "".join(rf"\input{{{name}}}" for name in ("table", "envs", "ablation"))
    (made.report / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=made.report, capture_output=True, input=b"")
    assert not done.returncode, done.stdout[-2000:]
    assert b"Float too large" not in done.stdout


def test_a_long_variant_keeps_its_values_in_a_figure():
    label = "ppo[learning_rate=0.0003,clip_range=0.15,activation=tanh]"
    assert short_label(label) == "ppo[lr=0.0003,cr=0.15,a=tanh]"
    assert short_label(label.replace("]", ",n_steps=2048]")) == "ppo[0.0003,0.15,tanh,2048]"
