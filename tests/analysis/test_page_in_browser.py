"""Every control of the page, and what it draws."""

import base64
import json
import math
import os
import re
import shutil

import numpy as np
import pytest
from browser import Tab, lacking, started
from made_up_runs import TRAINER, MadeUpStudy

from rlgrid.analysis.report import ReportWriter
from rlgrid.runs.evaluations import EVALUATIONS
from rlgrid.runs.folder import RunFolder
from rlgrid.study.evaluations import settings_hash

TEAL, PHONE = "#008080", {"size": (375, 700), "phone": True}
HOSTILE = '</script><img src=x onerror="boom()"><!--$$\\x$$%{x}@y\x07'
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("firefox", "webkit")]
RATES = [3e-05, 0.0001, 0.00031622776, 0.001, 0.0031622776, 0.01]
PAINTED = """(() => {
  const { prototype } = CanvasRenderingContext2D, { fillText } = prototype;
  window.painted = [];
  prototype.fillText = function (...all) { painted.push(all[0]); fillText.apply(this, all); };
})()"""
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@pytest.fixture(scope="module", params=["chromium", *OTHERS])
def browser(request):
    if programs := lacking(request.param):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{programs[0]} is not installed")
    with started(request.param) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    tabs = []

    def visit(made, **options):
        assert not tabs or tabs[-1].errors == []
        tabs.append(Tab(browser, made.report / "index.html", **options))
        return tabs[-1]

    yield visit
    assert tabs[-1].errors == []


def write_log(made, run, text):
    path = RunFolder(made.root, run.id).log(1)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Seeds zigzag 10 apart. Of n's, one stops early, one diverges and one fails."""
    root = tmp_path_factory.mktemp("small")
    (root / "paper.csv").write_text("env,seed,score\nA,7,55\nA,8,65\n")
    metrics = {"kind": "eval", "also": ["cost"]}
    made = MadeUpStudy(
        root,
        models={"m": {"params": {"lr": 0.5}}, "n": {}},
        seeds=4,
        trainers={"t": TRAINER | {"metrics": metrics, "evaluate": "play {model} {output}"}},
        evaluations={"heldout": {"episodes": 2}},
        baselines=[
            {"path": "paper.csv", "columns": {"env": "env", "seed": "seed", "score": "score"}}
        ],
        report={"labels": {"m": "Ours", "A": "Arena"}, "colors": {"m": "teal"}},
    )
    made.also = lambda run, step: {"cost": 1000 - step}
    for run in made.study.runs:
        base = 10 * run.seed + 100 * (run.model == "m")
        points = [(step, base + step / 10 + step % 20 / 5) for step in range(0, 201, 10)]
        ending = run.seed if run.model == "n" else 0
        if ending == 3:
            made.fail(run, "it broke")
        else:
            made.finish(run, [points, points[:17], [*points[:10], (100, math.nan)]][ending])
            start = settings_hash(run, made.study.file.evaluations["heldout"])
            (folder := root / EVALUATIONS / run.id / start).mkdir(parents=True)
            (folder / "result.json").write_text(json.dumps({"returns": [base + 1, base + 3]}))
        write_log(made, run, f"0%\r\x1b[32m100%\x1b[0m\nthe end of {run.model} {run.seed}\n")
    made.write()
    return made


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    envs = [f"Env{index}" for index in range(14)]
    sweep = {"rate": [0.001, 0.01, 0.1], "net": ["a", "b", "c", "d"]}
    made = MadeUpStudy(tmp_path_factory.mktemp("wide"), envs=envs, sweep=sweep, seeds=1)
    made.finish_all(lambda run: 100 * run.params["rate"] + ord(run.params["net"]) / 1000)
    made.write_without_figures()
    return made


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Successes at 157 uneven steps; and on B, 1,000 costs with a spike, which one seed lacks."""
    trainer = TRAINER | {"metrics": {"kind": "eval", "also": ["cost"]}}
    root = tmp_path_factory.mktemp("uneven")
    made = MadeUpStudy(root, envs=["A", "B"], seeds=3, trainers={"t": trainer})
    made.also = lambda run, step: (
        {"cost": 400 * ((run.seed, step) == (0, 613))} if run.seed < 2 or run.env == "A" else {}
    )
    for run in made.study.runs:
        steps = [i * i + run.seed for i in range(157)] if run.env == "A" else range(1000)
        made.finish(run, [(step, step % 3 % 2) for step in steps])
    made.write_without_figures()
    return made


@pytest.mark.parametrize("intervals", ["calibrated", "percentile"])
def test_means_and_bands_are_those_of_the_figures(tmp_path, small, visit, intervals):
    shutil.copytree(small.root, tmp_path / "study")
    made = MadeUpStudy(tmp_path / "study", **small.settings | {"report": {"intervals": intervals}})
    made.write_without_figures()
    comparison, tab = (
        ReportWriter(made.study, made.statuses(), made.report).analysis.main,
        visit(made),
    )
    for axis in ["Steps", "Time"]:
        tab.choose(axis)
        lines, bands = tab.drawn("lines"), tab.drawn("bands")
        assert len(lines["x"]) == 2
        for model, x, y, band in zip("mn", lines["x"], lines["y"], bands["y"], strict=False):
            curves = comparison.evidence.curves("A", model, in_seconds=axis == "Time")
            found = np.column_stack([x, y, band[: len(x)], band[: len(x) - 1 : -1]])
            assert found == pytest.approx(comparison.mean_curve("A", curves, len(x)), rel=1e-4)
        assert lines["x"][1][-1] == (160 if axis == "Steps" else pytest.approx(80, abs=2))
    assert intervals in tab.text("#note")


def test_metrics_models_and_baselines(small, visit):
    tab = visit(small)
    assert tab.drawn("levels")["y"] == [[60, 60]] and "dashed" in tab.text("#note")
    assert TEAL in tab.colours()
    tab.click("#legend span", "Ours")
    assert TEAL not in tab.colours() and len(tab.drawn("lines")["y"]) == 1
    tab.click("#legend span", "Ours")

    tab.select("[name=metric]", "heldout")
    assert tab.visible("[value=steps]:disabled")
    assert tab.drawn("lines")["y"] == [] and tab.drawn("points")["x"][0] == 117
    row = small.rows("summary.csv", metric="heldout", scope="A", model="m", statistic="mean")[0]
    assert tab.drawn("bars")["x0"][0] == pytest.approx(float(row["raw_low"]))
    tab.choose("Seeds")
    assert tab.drawn("points")["x"][:4] == [102, 112, 122, 132]
    tab.select("[name=metric]", "cost")
    assert tab.drawn("lines")["y"][0] == list(range(1000, 799, -10))


def test_hovering_and_smoothing(small, visit):
    tab = visit(small)
    raw = tab.drawn("lines")["y"][0]
    tab.point(tab.place(51, 120))
    tip = r"Env steps: 50 ●Ours n = 4/4 122 \[\d.*paper final score 60"
    assert re.match(tip, tab.text("#tip").replace("● ", "●"))
    tab.point((1, 1))
    tab.until(lambda: not tab.visible("#tip"))

    assert "no longer" not in tab.text("#note")
    tab.set(tab.find("[name=smoothing]"), 20)
    assert raw[9:12] == [126, 125, 128]
    assert tab.drawn("lines")["y"][0][9:12] == pytest.approx([125, 126, 127])
    assert "no longer a 95% interval" in tab.text("#note")
    tab.point(tab.place(51, 120))
    assert "n = 4/4, smoothed" in tab.text("#tip")


def test_a_value_was_logged_or_is_called_averaged_and_a_spike_shows(uneven, visit):
    tab = visit(uneven)
    tab.point(tab.place(10_000, 1 / 3))
    assert "n = 3/3, averaged" in tab.text("#tip")
    tab.choose("Seeds")
    lines, steps = tab.drawn("lines"), [i * i + 1 for i in range(157)]
    assert (lines["x"][1], lines["y"][1]) == (steps, [step % 3 % 2 for step in steps])
    tab.point(tab.place(10_000, 0.5))
    assert re.search(r"seed \d [01]$", tab.text("#tip"))

    tab.select("[name=metric]", "cost")
    tab.point(tab.place(613, 395, index=1))
    assert re.match("Env steps: 613 .* seed 0, spike 400", tab.text("#tip"))
    tab.point(tab.place(300, 10, index=1))
    assert "seed 0, averaged 0" in tab.text("#tip")
    tab.choose("Mean")
    assert max(tab.drawn("lines", 1)["y"][0]) == 200


def test_a_zoom_outlasts_a_change_of_view(small, visit):
    tab = visit(small)
    whole = tab.span()
    tab.point(tab.place(50, 120), tab.place(70, 90), tab.place(100, 60), drags=True)
    box = [*tab.span(), *tab.span("y")]
    assert box == pytest.approx([50, 100, 60, 120], abs=1.5)
    tab.choose("Models", "Steps", "Seeds")
    assert [*tab.span(), *tab.span("y")] == box
    tab.select("[name=metric]", "cost")
    assert tab.span() == box[:2] and tab.span("y") == pytest.approx([900, 950], abs=5)
    tab.click("[title='Zoom out']")
    assert tab.span() == pytest.approx([25, 125], abs=2)
    tab.click("[title='Show all']")
    assert tab.span() == whole and not tab.visible("dialog, [title='Show all']")
    tab.click("[title='Zoom in']")
    assert tab.span() == pytest.approx([48, 152])
    tab.choose("Mean")
    tab.point(tab.place(100, 900), clicks=2)
    assert tab.span() == whole


def test_from_a_seed_to_its_run(small, visit):
    tab = visit(small)
    tab.choose("Seeds")
    assert [x[-1] for x in tab.drawn("lines")["x"]] == [200] * 5 + [160, 90]
    tab.click_at(*tab.place(105, 131.5))
    facts = tab.text("#run-facts")
    assert "return 140 cost 800 heldout 122" in facts and '{"lr": 0.5}' in facts
    assert "train --env A --seed 2" in facts
    assert tab.find("#run-log").get_property("textContent") == "100%\nthe end of m 2"
    tab.select("#run-model", "n · 1 diverged, 1 failed")
    assert "diverged, counted as" in tab.text("#run-facts", "diverged at step 100")
    tab.select("#run-seed", "3 · failed")
    assert tab.text("#run-log", "n 3") and "at step 10 Error it broke" in tab.text("#run-facts")
    tab.select("#run-model", "paper")
    assert tab.text("#run-facts", "paper") == "Scores return 55 Published in paper.csv"
    assert not tab.visible("#run-log")
    tab.click("#run button")
    assert not tab.visible("#run")


def test_any_part_of_a_cross_opens_its_seed(tmp_path, visit):
    made = MadeUpStudy(tmp_path, seeds=6)
    for run in made.study.runs:
        end = [(100, 100 + run.seed)] if run.seed != 3 else [(60, math.nan)]
        made.finish(run, [(0, 0), (50, 47 + run.seed), *end])
    made.write_without_figures()
    tab = visit(made)
    tab.choose("Seeds")
    assert tab.drawn("points")["marker"] == ["x"]
    x, y = tab.place(50, 50)
    for right, down in [(-4, -4), (4, -4), (-4, 4), (4, 4)]:
        tab.click_at(x + right, y + down)
        assert "--seed 3" in tab.text("#run-facts")
        tab.press("ESCAPE")


def test_a_chart_says_why_runs_give_it_nothing(small, uneven, visit):
    tab = visit(small)
    assert tab.text(".head div") == "Arena 1 diverged, 1 failed"
    tab.click(".head button", "Runs")
    assert "it broke" in tab.text("#run-facts")

    tab = visit(uneven)
    tab.select("[name=metric]", "cost")
    assert tab.texts(".head div") == ["A n = 3", "B 1 without cost"]
    tab.click("[aria-label='Runs on B']")
    assert "State finished" in tab.text("#run-facts", "No cost")


def test_when_every_run_fails_each_is_one_click_away(tmp_path, visit):
    made = MadeUpStudy(tmp_path, envs=["A", "B"], params={"lr": 0.5}, seeds=2)
    for run in made.study.runs:
        made.fail(run, "it broke")
        write_log(made, run, f"Traceback:\n  on {run.env}")
    made.write()
    tab = visit(made)
    tab.click("[data-run]", "B m seed 1")
    facts = tab.text("#run-facts")
    assert "train --env B --seed 1" in facts and '{"lr": 0.5}' in facts
    assert tab.text("#run-log") == "Traceback: on B"
    tab.select("#run-env", "A")
    assert tab.text("#run-facts", "train --env A --seed 1")


def test_by_keyboard_alone(small, visit):
    tab = visit(small)
    tab.panel()
    tab.value("document.querySelector('[name=metric]').focus()")
    tab.press("TAB TAB RIGHT TAB TAB TAB SPACE TAB TAB TAB TAB END LEFT DOWN")
    assert len(tab.drawn("lines")["y"]) == 4
    assert re.match("Env steps: 190 .*Ours seed 1 131$", tab.text("#tip"))
    tab.press("+ +")
    assert tab.span() == pytest.approx([152, 204])
    tab.press("HOME")
    assert tab.span() == pytest.approx([-4, 48])
    tab.press("0 ENTER")
    assert tab.text("#run-log").endswith("m 1") and tab.span() == pytest.approx([-4, 204])
    tab.press("ESCAPE BACKTAB ENTER")
    assert tab.text("#run-log", "m 0")


def test_each_stop_has_a_name_and_is_in_view(wide, visit):
    tab = visit(wide, size=(1100, 650))
    tab.panel()
    tab.value("document.getElementById('next').focus()")
    tab.press("ENTER")
    assert tab.text("#place") == "13–14 of 14"
    assert tab.value("document.activeElement.id") == "next"
    tab.press("BACKTAB ENTER TAB")
    stop = """(({ ariaLabel }, box) => [ariaLabel, box.bottom <= innerHeight + 1
      && box.top >= document.getElementById("key").getBoundingClientRect().bottom - 1]
    )(document.activeElement, document.activeElement.getBoundingClientRect())"""
    names = [name for i in range(7) for name in ("Zoom in", f"Runs on Env{i}", f"return: Env{i}")]
    for key, expected in [("TAB", names), ("BACKTAB", names[-2::-1])]:
        for name in expected:
            tab.press(key)
            assert tab.value(stop) == [name, True]


def test_many_envs_and_variants(wide, visit):
    tab = visit(wide)
    first = tab.drawn("lines")
    assert len(first["y"]) == 10 and tab.texts(".head h3") == [f"Env{i}" for i in range(12)]
    tab.click("#next")
    assert tab.texts(".head h3") == ["Env12", "Env13"]
    tab.click("#env-list-opener")
    tab.click("#env-list [value=none]")
    assert tab.text("#place") == "No env is chosen"
    tab.click("#env-list span", "Env1")
    assert tab.texts(".head h3") == ["Env1"]
    tab.click("#env-list [type=search]")
    tab.press("env3, SPACE v13 ENTER ESCAPE")
    assert tab.texts(".head h3") == ["Env3", "Env13"]

    tab.click("#model-list-opener")
    tab.click("#model-list [value=all]")
    assert len(set(tab.drawn("lines")["colour"])) == len(tab.visible("#legend label")) == 12
    tab.click("#model-list [type=search]")
    tab.press("rate=0.0")
    tab.click("#model-list [value=none]")
    assert [y[-1] for y in tab.drawn("lines")["y"]] == pytest.approx([10.1] * 4, abs=0.004)
    tab.click("#model-list [value=best]")
    tab.press("ESCAPE")
    assert tab.drawn("lines") == first

    tab.choose("Params")
    points = tab.drawn("points")
    assert tab.texts(".head h3") == ["m · rate", "m · net"]
    assert points["x"] == sorted([0, 1, 2] * 4) and points["y"][-1] == pytest.approx(1)
    tab.click_at(*tab.place(3, 1, index=1))
    assert tab.text("#model-list-opener") == "9 of 12"
    assert "m[rate=0.1,net=d]" not in tab.texts("#legend span")


@pytest.mark.parametrize("size", [(1100, 700), (520, 700)])
def test_the_legend_stays_in_view_with_a_sign_for_each_line(wide, visit, size):
    tab = visit(wide, size=size)
    signs, legend = tab.drawn("signs", 11)["sign"], tab.texts("#legend .sign")
    assert list(dict.fromkeys(signs)) == legend and len(legend) == 10
    box = tab.value("document.getElementById('legend').getBoundingClientRect().toJSON()")
    assert 0 <= box["top"] < box["bottom"] <= tab.place(50, 10, index=11)[1]


def test_each_value_of_a_sweep_has_its_tick(tmp_path, visit):
    made = MadeUpStudy(tmp_path, sweep={"rate": RATES, "net": [1, 2]}, seeds=1)
    made.finish_all(lambda run: run.params["rate"])
    made.write_without_figures()
    tab = visit(made, size=(520, 900))
    tab.value(PAINTED)
    tab.choose("Params")
    tab.panel()
    assert {"3e-05", "0.0001", "0.000316", "0.001", "0.00316", "0.01"} <= set(tab.value("painted"))


@only_chromium
def test_on_a_phone(small, wide, visit):
    tab = visit(small, **PHONE)
    tab.choose("Seeds")
    tab.touch(tab.place(150, 137))
    assert re.match("Env steps: 150 .* seed 2 137 Open run", tab.text("#tip"))
    assert not tab.visible("#run") and tab.value("document.documentElement.scrollWidth") == 375
    tab.touch(tab.middle(tab.find("#tip button")))
    assert "--seed 2" in tab.text("#run-facts")
    assert tab.value("run.scrollWidth <= run.clientWidth && run.clientWidth < 375")
    tab.touch(tab.middle(tab.find("#run button")))
    tab.until(lambda: not tab.visible("#run"))
    tab.touch(tab.middle(tab.find("[title='Zoom in']")))
    tab.until(lambda: tab.span() == pytest.approx([98, 202]))

    tab = visit(wide, **PHONE)
    tab.panel()
    assert tab.value("document.documentElement.scrollWidth") == 375
    assert tab.value("Bokeh.documents.length") < 5, "only what is on screen is drawn"
    (x, y), before = tab.place(50, 5, index=5), tab.value("scrollY")
    tab.touch((x, y))
    assert y > 500 and tab.text("#tip").count("n = 1/1") == 10
    box = tab.value("document.getElementById('tip').getBoundingClientRect().toJSON()")
    assert 0 <= box["top"] < box["bottom"] <= 700
    tab.touch((x, y), (x, y - 50), (x, y - 100))
    tab.until(lambda: tab.value("scrollY") > before)


def test_every_link_of_a_mailed_page_leads_somewhere(small, visit):
    tab = visit(small)
    assert tab.value("[...document.links].every((a) => document.querySelector(a.hash))")
    assert tab.value("[...document.images].every((image) => image.naturalWidth)")
    tab.value("void (HTMLAnchorElement.prototype.click = function () { saved.push(this); })")
    tab.value("window.saved = []")
    names = tab.value(
        "[...document.querySelectorAll('.save')].map((b) => (b.click(), b.dataset.file))"
    )
    tab.until(lambda: tab.value("saved.length") == len(names))
    saved = tab.value("""Promise.all(saved.map(async ({ download, href }) =>
      [download, btoa(Array.from(new Uint8Array(await (await fetch(href)).arrayBuffer()),
        (byte) => String.fromCharCode(byte)).join(""))]))""")
    assert {"table.tex", "envs.md", "runs.csv", "curves.png", "cost-curves.pdf"} <= set(dict(saved))
    for name, content in saved:
        folder = small.report / "figures" if name.endswith(("png", "pdf")) else small.report
        assert base64.b64decode(content) == (folder / name.replace("-", "/")).read_bytes()


@only_chromium
def test_without_javascript_the_figures_stand_in(small, visit):
    tab = visit(small)
    pictures = len(tab.visible("img"))
    tab.emulate("setScriptExecutionDisabled", value=True)
    try:
        visit(small)
    finally:
        tab.emulate("setScriptExecutionDisabled", value=False)
    assert "Ours" in tab.text(".answer") and not tab.visible("#explorer, .save")
    assert len(tab.visible("img")) == pictures + 3


def test_users_text_stays_text(tmp_path, visit):
    short, formula = "$$x$$<b>", "$$\\frac$$"
    labels = {"A": HOSTILE, "m": short, "return": formula}
    models = {"m": {"params": {"note": HOSTILE}}, "n": {"sweep": {"x": [short, HOSTILE]}}}
    made = MadeUpStudy(tmp_path, models=models, seeds=2, report={"labels": labels})
    made.finish_all(lambda run: 1.0 + run.seed)
    write_log(made, made.study.runs[0], HOSTILE)
    made.write_without_figures()
    tab = visit(made)
    tab.value(PAINTED)
    assert tab.value("arguments[0].querySelector('h3').textContent", tab.panel()) == HOSTILE
    for axis in ["Params", "Models"]:
        tab.value("painted.length = 0")
        tab.choose(axis)
        tab.panel()
        assert short in tab.value("painted")
    assert {formula, f"n[x={short}]"} <= set(tab.value("painted"))
    tab.point(tab.place(1.5, 0))
    assert short in tab.text("#tip")
    tab.click(".head button", "Runs")
    assert json.dumps(HOSTILE) in tab.text("#run-facts")
    assert tab.text("#run-log") == HOSTILE[:-1]
    assert tab.value("document.images.length") == 0


def test_a_request_and_an_error_would_be_seen(tmp_path, browser):
    page = '<meta charset="utf-8"><img src="http://127.0.0.1:9/a"><script>boom()</script>'
    (tmp_path / "index.html").write_text(page)
    tab = Tab(browser, tmp_path / "index.html")
    tab.until(lambda: len(tab.errors) > 1)
    assert sorted(error.startswith("asked") for error in set(tab.errors)) == [False, True]


@only_chromium
def test_the_printed_page_has_every_column_and_every_section(tmp_path, visit):
    models = [f"a_model_with_a_long_name_{number}" for number in range(10)]
    envs = ["dm_control/cartpole-balance_sparse-v0", "B"]
    made = MadeUpStudy(tmp_path, envs=envs, models=models, seeds=2, report={"reference": models[0]})
    made.finish_all(lambda run: -10_000 - int(run.hash[:3], 16))
    made.write_without_figures()
    tab = visit(made, size=(718, 1000))  # A4, less its margins
    cut = "[...document.querySelectorAll('.wide')].some((box) => box.scrollWidth > box.clientWidth)"
    assert tab.value(cut) and not tab.visible(".cell dl")
    tab.emulate("setEmulatedMedia", media="print")
    try:
        assert not tab.value(cut) and tab.visible(".cell dl")
    finally:
        tab.emulate("setEmulatedMedia", media="")
