"""Every control of the page, and what it draws."""

import json
import math
import os
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest
from browser import CHROMIUM, Tab, chromium
from made_up_runs import TRAINER, MadeUpStudy
from playwright.sync_api import expect

from rlgrid.analysis.report import Report
from rlgrid.runs.evaluations import EVALUATIONS
from rlgrid.runs.folder import RunFolder
from rlgrid.study.evaluations import settings_hash

TEAL, PHONE = "#008080", {"width": 375, "height": 700}
HOSTILE = '</script><img src=x onerror="boom()"><!--$$\\x$$%{x}@y\x07'


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    tabs = []

    def visit(made, **options):
        alone = tmp_path / f"alone-{len(tabs)}"
        alone.mkdir()
        shutil.copy(made.report / "index.html", alone)
        tabs.append(Tab(browser, alone / "index.html", **options))
        return tabs[-1]

    yield visit
    for tab in tabs:
        tab.page.context.close()
        assert tab.errors == tab.outside_requests == []


def write_log(made, run, text):
    path = RunFolder(made.root, run.id).log(1)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def without_figures(made):
    """They take most of a report's time."""
    report = Report(made.study, made.statuses(), made.report)
    report._pictures = lambda comparison, gallery: defaultdict(list)
    report.write_page()
    return report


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
    without_figures(made)
    return made


@pytest.mark.parametrize("intervals", ["calibrated", "percentile"])
def test_means_and_bands_are_those_of_the_figures(tmp_path, small, visit, intervals):
    shutil.copytree(small.root, tmp_path / "study")
    made = MadeUpStudy(tmp_path / "study", **small.settings | {"report": {"intervals": intervals}})
    comparison, tab = without_figures(made).analysis.main, visit(made)
    for axis in ["Steps", "Time"]:
        tab.choose(axis)
        lines, bands = tab.drawn("lines"), tab.drawn("bands")
        assert len(lines["x"]) == 2
        for model, x, y, band in zip("mn", lines["x"], lines["y"], bands["y"], strict=False):
            curves = comparison.evidence.curves("A", model, timed=axis == "Time")
            found = np.column_stack([x, y, band[: len(x)], band[: len(x) - 1 : -1]])
            assert found == pytest.approx(comparison.mean_curve("A", curves, len(x)), rel=1e-4)
        assert lines["x"][1][-1] == (160 if axis == "Steps" else pytest.approx(80, abs=2))
    assert intervals in tab.text("#note")


def test_metrics_models_and_baselines(small, visit):
    tab = visit(small)
    assert tab.text(".head") == "Arena 1 missing, 1 diverged Runs"
    assert tab.drawn("levels")["y"] == [[60, 60]] and "dashed" in tab.text("#note")
    assert TEAL in tab.colours()
    tab.page.get_by_role("checkbox", name="Ours").uncheck()
    assert TEAL not in tab.colours() and len(tab.drawn("lines")["y"]) == 1
    tab.page.get_by_role("checkbox", name="Ours").check()

    metric = tab.page.locator("[name=metric]")
    metric.select_option(label="heldout")
    expect(tab.page.get_by_role("radio", name="Steps")).to_be_disabled()
    assert tab.drawn("lines")["y"] == [] and tab.drawn("points")["x"][0] == 117
    row = small.rows("summary.csv", metric="heldout", scope="A", model="m", statistic="mean")[0]
    assert tab.drawn("bars")["x0"][0] == pytest.approx(float(row["raw_low"]))
    tab.choose("Seeds")
    assert tab.drawn("points")["x"][:4] == [102, 112, 122, 132]
    metric.select_option(label="cost")
    assert tab.drawn("lines")["y"][0] == list(range(1000, 799, -10))


def test_smoothing_hovering_and_zooming(small, visit):
    tab = visit(small)
    mouse, raw = tab.page.mouse, tab.drawn("lines")["y"][0]
    mouse.move(*tab.place(51, 120))
    assert re.match(r"Env steps: 50 Ours n = 4/4 122 \[\d.* paper final score 60", tab.text("#tip"))
    mouse.move(0, 0)
    expect(tab.page.locator("#tip")).to_be_hidden()

    assert "no longer" not in tab.text("#note")
    tab.page.locator("[name=smoothing]").fill("20")
    assert raw[9:12] == [126, 125, 128]
    assert tab.drawn("lines")["y"][0][9:12] == pytest.approx([125, 126, 127])
    assert "no longer a 95% interval" in tab.text("#note")

    def span():
        return tab.panel().evaluate("({panel: {figure: {x_range: r}}}) => [r.start, r.end]")

    whole, corner = span(), tab.place(100, 60)
    mouse.move(*tab.place(50, 120))
    mouse.down()
    mouse.move(*corner, steps=3)
    mouse.up()
    assert span() == pytest.approx([50, 100], abs=1)
    mouse.dblclick(*tab.place(75, 90))
    assert span() == whole


def test_from_a_seed_to_its_run(small, visit):
    tab = visit(small)
    tab.choose("Seeds")
    assert [x[-1] for x in tab.drawn("lines")["x"]] == [200] * 5 + [160, 90]
    assert tab.drawn("points")["marker"] == ["x"]
    tab.page.mouse.click(*tab.place(105, 131.5))
    facts = tab.text("#run-facts")
    assert "return 140 cost 800 heldout 122" in facts and '{"lr": 0.5}' in facts
    assert "train --env A --seed 2" in facts
    log = tab.page.locator("#run-log")
    assert log.text_content() == "100%\nthe end of m 2"
    tab.page.select_option("#run-model", label="n")
    expect(tab.page.locator("#run-facts")).to_contain_text("diverged, counted as")
    tab.page.select_option("#run-seed", label="3")
    expect(log).to_contain_text("the end of n 3")
    assert "failed at step 10 Error it broke" in tab.text("#run-facts")
    tab.page.select_option("#run-model", label="paper")
    expect(log).to_be_hidden()
    assert tab.text("#run-facts") == "Scores return 55 Published in paper.csv"
    tab.page.get_by_role("button", name="Close").click()
    expect(tab.page.locator("#run")).to_be_hidden()


def test_by_keyboard_alone(small, visit):
    tab = visit(small)
    tab.panel()
    tab.page.focus("[name=metric]")

    def press(keys):
        for key in keys.split():
            tab.page.keyboard.press(key)

    press("Tab Tab ArrowRight Tab Tab Tab Space Tab Tab Tab End ArrowLeft ArrowDown")
    assert len(tab.drawn("lines")["y"]) == 4
    assert tab.text("#tip") == "Env steps: 190 Ours seed 1 131"
    press("Enter")
    assert tab.text("#run-log").endswith("m 1")
    press("Escape Shift+Tab Enter")
    expect(tab.page.locator("#run-log")).to_contain_text("m 0")


def test_many_envs_and_variants(wide, visit):
    tab = visit(wide)
    click, first = tab.page.click, tab.drawn("lines")
    assert len(first["y"]) == 10 and tab.titles() == [f"Env{index}" for index in range(12)]
    click("#next")
    assert tab.titles() == ["Env12", "Env13"] and tab.text("#place") == "13–14 of 14"
    click("#previous")
    assert len(tab.titles()) == 12
    tab.page.fill("[name=envs]", "nothing")
    assert tab.text("#place") == "No env matches"
    tab.page.fill("[name=envs]", "env3, v13")
    assert tab.titles() == ["Env3", "Env13"]

    click("#all")
    assert len(set(tab.drawn("lines")["colour"])) == 12
    tab.page.fill("#find", "rate=0.0")
    click("#none")
    assert [y[-1] for y in tab.drawn("lines")["y"]] == pytest.approx([10.1] * 4, abs=0.004)
    click("#best")
    assert tab.drawn("lines") == first

    tab.choose("Params")
    points = tab.drawn("points")
    assert tab.titles() == ["m · rate", "m · net"]
    assert points["x"] == [-3] * 4 + [-2] * 4 + [-1] * 4 and points["y"][-1] == pytest.approx(1)
    assert tab.drawn("points", 1)["x"] == sorted([0, 1, 2, 3] * 3)
    tab.page.mouse.click(*tab.place(3, 1, index=1))
    assert tab.text("#chosen") == "9 of 12 chosen"
    expect(
        tab.page.get_by_role("checkbox", name="rate=0.1,net=d", include_hidden=True)
    ).not_to_be_checked()


def test_on_a_phone(small, wide, visit):
    phone = {"viewport": PHONE, "has_touch": True, "is_mobile": True}
    tab = visit(small, **phone)
    tab.page.touchscreen.tap(*tab.place(150, 130))
    assert "Env steps: 150" in tab.text("#tip")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 375
    tab.page.get_by_role("button", name="Runs").tap()
    tab.text("#run")
    assert tab.page.evaluate("run.scrollWidth <= run.clientWidth && run.clientWidth < 375")

    tab = visit(wide, **phone)
    tab.panel()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 375
    assert tab.page.evaluate("Bokeh.documents.length") < 5, "only what is on screen is drawn"
    (x, y), before = tab.place(50, 5), tab.page.evaluate("scrollY")
    touch = tab.page.context.new_cdp_session(tab.page)
    for kind, up in [("touchStart", 0), ("touchMove", 50), ("touchMove", 100)]:
        touch.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - up}]}
        )
    tab.page.wait_for_function(f"scrollY > {before}")
    assert len(tab.drawn("lines", 11)["y"]) == 10


def test_the_rest_of_the_page_with_and_without_javascript(small, visit):
    plain, tab = visit(small, java_script_enabled=False).page, visit(small).page
    assert "Ours" in plain.inner_text(".answer") and not plain.is_visible("#explorer")
    pictures = plain.locator("img:visible").count()
    assert tab.locator("img:visible").count() == pictures - 3
    assert tab.locator("a[href$='.pdf']:visible").count() == pictures
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth)")
    for link in tab.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))"):
        assert tab.locator(link).count() if link[0] == "#" else (small.report / link).exists()


def test_users_text_stays_text(tmp_path, visit):
    short, formula = "$$x$$<b>", "$$\\frac$$"
    labels = {"A": HOSTILE, "m": short, "return": formula}
    models = {"m": {"params": {"note": HOSTILE}}, "n": {"sweep": {"x": [short, HOSTILE]}}}
    made = MadeUpStudy(tmp_path, models=models, seeds=2, report={"labels": labels})
    made.finish_all(lambda run: 1.0 + run.seed)
    write_log(made, made.study.runs[0], HOSTILE)
    without_figures(made)
    tab = visit(made)
    tab.page.evaluate("""() => {
      const { prototype } = CanvasRenderingContext2D, { fillText } = prototype;
      window.painted = [];
      prototype.fillText = function (...all) { painted.push(all[0]); fillText.apply(this, all); };
    }""")
    assert tab.panel().locator("h3").text_content() == HOSTILE
    for axis in ["Params", "Models"]:
        tab.page.evaluate("painted.length = 0")
        tab.choose(axis)
        tab.panel()
        assert short in tab.page.evaluate("painted")
    assert {formula, f"n[x={short}]"} <= set(tab.page.evaluate("painted"))
    tab.page.mouse.move(*tab.place(1.5, 0))
    assert tab.text("#tip").startswith(short)
    tab.page.get_by_role("button", name="Runs").click()
    assert json.dumps(HOSTILE) in tab.text("#run-facts")
    assert tab.text("#run-log") == HOSTILE[:-1]
    assert tab.page.locator("img").count() == 0


def test_a_request_would_be_seen(tmp_path, browser):
    (tmp_path / "index.html").write_text('<img src="missing.png">')
    assert Tab(browser, tmp_path / "index.html").outside_requests[0].endswith("missing.png")


def test_the_printed_page_has_every_column_and_every_section(tmp_path, visit):
    models = [f"a_model_with_a_long_name_{number}" for number in range(10)]
    envs = ["dm_control/cartpole-balance_sparse-v0", "B"]
    made = MadeUpStudy(tmp_path, envs=envs, models=models, seeds=2, report={"reference": models[0]})
    made.finish_all(lambda run: -10_000 - int(run.hash[:3], 16))
    without_figures(made)
    page = visit(made, viewport={"width": 718, "height": 1000}).page  # A4, less its margins
    cut = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    setting = page.locator(".cell dl").first
    assert page.locator(".wide").evaluate_all(cut) and not setting.is_visible()
    page.emulate_media(media="print")
    assert not page.locator(".wide").evaluate_all(cut)
    assert setting.evaluate("list => list.checkVisibility()")
