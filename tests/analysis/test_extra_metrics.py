"""Extra metrics, their direction, the tables for papers, and labels and colours."""

import json
import math
import re
import shutil
import subprocess

import pytest
from made_up_runs import TRAINER, MadeUpStudy
from scipy import stats

from rlgrid import UserError
from rlgrid.analysis.figures import canvas, learning_curves
from rlgrid.analysis.report import ReportWriter
from rlgrid.analysis.text import short_label
from rlgrid.driver.reporting import check_names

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
    report = ReportWriter(made.study, made.statuses(), made.report)
    report.write_tables()
    return report


@pytest.fixture
def drawn(monkeypatch):
    """The axis labels of all figures, which are not rendered."""
    found = []

    def render(self):
        found.extend(axes.get_ylabel() for axes in self.figure.axes)
        return [bytes(24), b""]

    monkeypatch.setattr(canvas.Canvas, "render", render)
    return found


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
    assert analysis.evidence["return"].scales["A"].worst == (200 if normalize else 108)
    assert raw(made, "cost", "safe") == (108 + 11 + 12 + 13 + 14) / 5


def test_a_model_that_never_logs_a_metric_is_not_judged_on_it_by_a_diverged_run(tmp_path):
    made = MadeUpStudy(tmp_path, envs=["A", "B"], models=list(COSTS), seeds=2, trainers=WITH_COST)
    made.also = lambda run, step: {"charts/cost": 5} if run.model == "safe" else {}
    made.finish_all(lambda run: math.nan if (run.env, run.seed) == ("A", 0) else 1)
    overall = tables(made).analysis.comparisons["cost"].overall
    assert (overall.ranking, overall.envs) == (["safe"], ["A", "B"])
    assert overall.rows["safe"].count == (4, 4, 1, 0)


@pytest.mark.parametrize(
    ("normalize", "costs", "sign"),
    [
        ({"A": [9, 0]}, [], -1),
        ({"A": [9, 0], "B": [0, 9]}, [], 1),
        ({"B": [9, 0]}, [], -1),
        ({"B": [0, 9]}, ["return"], -1),
        ({"B": [0, 9]}, ["shifted"], -1),
    ],
)
def test_an_evaluation_has_the_direction_of_the_env_it_plays(tmp_path, normalize, costs, sign):
    made = MadeUpStudy(tmp_path, trainers={"t": TRAINER | {"evaluate": "play {env} {output}"}})
    shifted = {"shifted": {"env": "B"}}
    made.edit(normalize=normalize, evaluations=shifted, report={"lower_is_better": costs})
    assert made.study.scale("A", "shifted").sign == sign


def test_the_page_says_what_the_ranking_and_the_ablation_leave_out(tmp_path, drawn):
    also = {"metrics": {"kind": "eval", "also": {"curves.png": "charts/cost"}}}  # like a figure
    made = costly(tmp_path, seeds=1)
    trainers = {"t": TRAINER, "u": TRAINER | also}
    made.edit(trainers=trainers, report={"rank_by": "curves.png", "reference": "gone"})
    page = made.write()
    assert "No scores yet" in page and "curves.png (report.rank_by)" in page
    assert re.search("No ablation table.* gone", page)
    made.edit(models={"safe": {"trainer": "u"}, "bold": {}}, report={})
    made.finish_all(lambda run: 1)
    assert "Not ranked" not in made.write()
    made.edit(report={"rank_by": "curves.png"})
    assert "curves.png is not measured for bold" in made.write()


def test_labels_hold_in_caveats_captions_axes_and_the_explorer(tmp_path, drawn):
    labels = {"plain_model": "Ours", "plain_env": "Arena", "plain_suite": "All", "cost": "CO2"}
    made = MadeUpStudy(
        tmp_path,
        envs=["plain_suite"],
        suites={"plain_suite": {"envs": ["plain_env", "B"]}},
        models={"plain_model": {"sweep": {"learning_rate_of_the_critic": [1, 2]}}},
        seeds=3,
        trainers=WITH_COST,
        report={"labels": labels, "rank_by": "cost"},
    )
    made.also = lambda run, step: {"charts/cost": 5} if run.seed else {}
    made.finish_all(lambda run: math.nan if run.seed == 2 else 1)
    page = made.write()

    shown = re.sub(r"<code>.*?</code>|curves\S*-plain_suite", "", page.split('id="settings"')[0])
    assert "No CO2 for 4 runs" in shown and "1 run of Ours[" in shown
    assert "plain_" not in shown
    assert "CO2: IQM score (study's own range)" in drawn
    model = json.loads(re.search('id="explorer-data">(.*?)</script>', page)[1])["models"][0]
    assert model["short"] == "Ours[lrotc=1]" and model["words"].startswith("plain_model")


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
        ({"report": {"labels": {"m": " "}}}, "report.labels.m: a label cannot be blank"),
        ({"report": {"reference": "n"}}, "report.reference: no model is called 'n'"),
        ({"models": ["m", "n"], "report": {"labels": {"m": "n"}}}, "'m' and 'n' would both be"),
        ({"envs": ["A", "B"], "report": {"labels": {"A": "C", "B": "C"}}}, "both be shown as 'C'"),
    ],
)
def test_mistakes(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        check_names(MadeUpStudy(tmp_path, **{"trainers": WITH_COST} | settings).study, set())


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
    names = [
        r"a_b & 50% #1 {x} \y ~^ $z$ <|>",
        "[first]",
        "*",
        "PPO-λ ≥ é × 2",
        "策略 ✓ ą",
        "W" * 40,
    ]
    names += ["ppo[learning_rate=0.0003,clip_range=0.15]"]
    made = MadeUpStudy(tmp_path, envs=[f"[E_{i}]" for i in range(47)], models=names)
    made.finish_all(lambda run: int(run.hash[:3], 16) * 10.0 ** (int(run.hash[3], 16) - 8))
    made.edit(report={"reference": names[0]})
    tables(made)
    inputs = "".join(rf"\input{{{name}}}" for name in ("table", "envs", "ablation"))
    (made.report / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{5.5in}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=made.report, capture_output=True, input=b"")
    assert not done.returncode, done.stdout[-2000:]
    assert b"Float too large" not in done.stdout and b"Overfull" not in done.stdout


def test_a_long_variant_keeps_its_values_in_a_figure():
    label = "ppo[learning_rate=0.0003,clip_range=0.15,activation=tanh]"
    assert short_label(label) == "ppo[lr=0.0003,cr=0.15,a=tanh]"
    assert short_label(label.replace("]", ",n_steps=2048]")) == "ppo[0.0003,0.15,tanh,2048]"
