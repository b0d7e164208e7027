"""No two names in a figure are cut alike, and the best value has its tick."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import MadeUpStudy

from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.labels import fitted
from rlgrid.analysis.figures.sizes import paper_style
from rlgrid.analysis.text import distinct_labels, env_titles, value_labels
from rlgrid.study.sections.report import Figures


@given(st.lists(st.text("ab_=[,.1 ", max_size=40), max_size=8), st.integers(8, 32))
def test_no_two_come_out_the_same(names, width):
    short = distinct_labels(names, width)
    assert len(set(short)) == len(names) and all(len(name) <= width + 6 for name in short)


def test_what_differs_is_kept():
    models = [f"a_long_model_with_{part}_and_a_very_long_tail" for part in ("dropout", "no_norm")]
    assert distinct_labels([*models, "sac"], 24) == ["a…dropout…", "a…no_norm…", "sac"]
    variants = [f"ppo[rate={rate},net=resnet_with_attention_v2]" for rate in (0.001, 1e-05)]
    assert distinct_labels(variants, 24) == ["ppo[…0.001…", "ppo[…1e-05…"]
    assert value_labels(["0.00031622776", "0.00031649", "1"]) == ["0.0003162", "0.0003165", "1"]
    assert env_titles(["MiniGrid-A-v0", "B"]) == ["A", "B"]
    assert env_titles(["MiniGrid-A-v0", "A"]) == ["MiniGrid-A-v0", "A"]


def test_a_label_is_wrapped_and_is_cut_only_if_that_is_not_enough():
    labels = ["sac", "DQN of last year, n = 6", *(f"{'long ' * 9}{end} tail" for end in "AB")]
    with paper_style(Figures()):
        short, wrapped, first, second = fitted(labels, 0.8, 2)
        assert fitted(["SafetyPointButton2-v0"], 0.7, 2) == ["SafetyPoint\nButton2-v0"]
    assert (short, wrapped) == ("sac", "DQN of last\nyear, n = 6")
    assert "…" in first and "A" in first and "B" in second


def test_the_figure_of_a_sweep_names_each_rate_but_no_secret(tmp_path):
    sweep = {"rate": [0.01, 0.003, 0.001, 0.0003, 0.0001, 3e-05], "api_key": ["s3cr1", "s3cr2"]}
    made = MadeUpStudy(tmp_path, sweep=sweep, seeds=1)
    made.finish_all(lambda run: run.params["rate"])
    with patch.object(Canvas, "render", autospec=True, return_value=[b"", b""]) as render:
        made.write()
    panels = [axes for call in render.call_args_list for axes in call.args[0].figure.axes]
    ticks = {a.get_xlabel(): [tick.get_text() for tick in a.get_xticklabels()] for a in panels}
    assert ticks["rate"] == ["3e-05", "0.0001", "0.0003", "0.001", "0.003", "0.01"]
    assert ticks["api_key"] == ["HIDDEN #1", "HIDDEN #2"]


@pytest.mark.parametrize("best", [0, 17, 39])
def test_among_too_many_values_the_best_has_its_tick(best):
    names = [f"value {index}" for index in range(40)]
    with paper_style(Figures()):
        canvas = Canvas([1.5], 3, ticks=[names])
        canvas.name_ticks(axes := canvas.panel(), 0, best)
        shown = [tick.get_text() for tick in axes.get_xticklabels()]
    assert names[best] in shown and len(shown) <= 12
