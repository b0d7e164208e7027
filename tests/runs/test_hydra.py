"""Overrides, read back by Hydra's own parser."""

from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlgrid.runs.command import fill_command
from rlgrid.runs.hydra import command_for, fill_override, takes_overrides
from rlgrid.study.sections.trainer import Trainer

PIECES = [*",=~()[]{}'\"\\ \t\n:#*?|é-+._", "a", "1", "e3", "true", "Null", "inf", "${a.b}"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
VALUES = st.recursive(
    TEXTS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["k", "a,b"]), inner)
    ),
    max_leaves=4,
)


def parsed(word):
    parser = pytest.importorskip("hydra.core.override_parser.overrides_parser").OverridesParser
    return parser.create().parse_override(word).value()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(TEXTS.filter(lambda text: text[:1] not in ("'", '"')) | st.lists(VALUES, max_size=3))
@example(["", "a", "\\", "'", "\\'"])
@example("1e3")
def test_a_value_arrives_as_typed(value):
    trainer = Trainer(param_style="--overrides {key}={value}").spec("t")
    flag, word = fill_command(["{params}"], trainer, {"params": {"k": value}}, fill_override)
    assert (flag, repr(parsed(word))) == ("--overrides", repr(value))


PATH = "/it's here/ALE_Pong~1"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("dir={work_dir}", PATH),
        ("+dir={work_dir}/logs/${{seed}}", PATH + "/logs/${seed}"),
        ("dir='{work_dir}/logs'", PATH + "/logs"),
        ('dir="{work_dir}"', PATH),
        ("dirs=[{work_dir}/a, b, {seed}]", [PATH + "/a", "b", 3]),
        ("dirs={log: {work_dir}, n: {seed}}", {"log": PATH, "n": 3}),
        ("dirs=[file://{work_dir}/a]", [f"file://{PATH}/a"]),
        ("name={run_id}", "12e3"),
        ("number={seed}0", 30),
        ("devices=[{gpu}]", [0, 1]),
        ("devices={gpu}", "0,1"),
        ("k={params.by_hand}", "a,b"),
        ("k={params.open}", "\\${a"),
    ],
)
def test_placeholders_arrive_as_they_are(template, expected):
    values = {"work_dir": PATH, "seed": 3, "run_id": "12e3", "gpu": "0,1"}
    values |= {"params.by_hand": "'a,b'", "params.open": "${a"}
    assert parsed(fill_override(template, values)) == expected


def test_only_overrides_get_quotes():
    command = ["env", "A={env}", "B={env}", "sh", "-c", "C={env} x", "--d={env}", "--set=e={env}"]
    words = fill_command(command, Trainer().spec("t"), {"env": "a,b"}, fill_override)
    assert words == ["env", "A=a,b", "B=a,b", "sh", "-c", "C=a,b x", "--d=a,b", "--set=e='a,b'"]


@pytest.mark.parametrize(
    ("keys", "code", "expected"),
    [
        ({"param_style": "{key}={value}"}, "from package import main", True),
        ({"param_style": "--overrides {key}={value}"}, "import argparse\nimport hydra", True),
        ({}, "from hydra import main", True),
        ({"hydra": True}, "", True),
        ({"param_style": "{key}={value}"}, "dict(a.split('=') for a in sys.argv[1:])", False),
        ({"param_style": "{key}={value}", "hydra": False}, "import hydra", False),
        ({"param_style": "{key}={value}", "value_style": "python"}, "", False),
        ({"param_style": "--{key}={value}"}, "", False),
    ],
)
def test_who_takes_overrides(tmp_path, keys, code, expected):
    (tmp_path / "train.py").write_text(code)
    scripts = [tmp_path / "train.py", Path("only/in/a/container.py")]
    assert takes_overrides(Trainer(**keys).spec("t"), scripts) is expected


@pytest.mark.parametrize(
    ("value", "stated", "expected"),
    [
        ("a,b", None, (["k='a,b'"], True)),
        ("a", None, (["k=a"], None)),
        ("a,b", False, (["k=a,b"], None)),
    ],
)
def test_a_guess_is_told_only_if_it_shaped_the_command(value, stated, expected):
    trainer = Trainer(param_style="{key}={value}", hydra=stated).spec("t")
    assert command_for(["{params}"], trainer, {"params": {"k": value}}, []) == expected
