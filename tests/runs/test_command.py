import pytest

from rlgrid.runs.command import fill_command, param_values
from rlgrid.study.sections.trainer import Trainer

PARAMS = {"lr": 1e-4, "net": {"sizes": [8, 16], "bias": False}, "cuda": True, "note": "a b; $x"}


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ({}, "--lr|0.0001|--net.sizes|8|16|--net.bias|false|--cuda|true|--note|a b; $x"),
        ({"bool_style": "flag"}, "--lr|0.0001|--net.sizes|8|16|--cuda|--note|a b; $x"),
        (
            {"bool_style": "negatable", "param_style": "--{key}={value}"},
            "--lr=0.0001|--net.sizes=[8,16]|--net.no-bias|--cuda|--note=a b; $x",
        ),
        (
            {"param_style": "-o {key}={value}"},
            "-o|lr=0.0001|-o|net.sizes=[8,16]|-o|net.bias=false|-o|cuda=true|-o|note=a b; $x",
        ),
        (
            {"param_style": "{key}:{value}", "value_style": "python", "params_flag": "--hyper"},
            "--hyper|lr:0.0001|net:{'sizes': [8, 16], 'bias': False}|cuda:True|note:'a b; $x'",
        ),
    ],
)
def test_param_styles(style, expected):
    trainer = Trainer(**style).spec("t")
    assert fill_command(["{params}"], trainer, {"params": PARAMS}) == expected.split("|")
    assert fill_command(["{params}"], trainer, {"params": {}}) == []


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ({}, "--text|null"),
        ({"param_style": "--{key}={value}"}, "--text=null"),
        ({"param_style": "--config.{key} {value}"}, "--config.text|null"),
        ({"param_style": "{key}={value}"}, "clip=null|net.norm=null|text=null"),
        (
            {"param_style": "--set={key}={value}"},
            "--set=clip=null|--set=net.norm=null|--set=text=null",
        ),
        ({"value_style": "python"}, "--clip|None|--net|{'norm': None}|--text|'null'"),
    ],
)
def test_null_leaves_a_flag_out_and_is_a_value_elsewhere(style, expected):
    params = {"clip": None, "net": {"norm": None}, "text": "null"}
    words = fill_command(["{params}"], Trainer(**style).spec("t"), {"params": params})
    assert words == expected.split("|")


def test_null_leaves_out_the_flag_of_a_single_param():
    command = ["--a", "{params.x}", "--b={params.x}", "c={params.x}", "--d", "{params.y}"]
    words = fill_command(command, Trainer().spec("t"), param_values({"x": None, "y": 0}))
    assert words == ["c=null", "--d", "0"]


def test_values_are_never_read_as_templates():
    values = param_values(PARAMS) | {"env": "{seed} {{x}}", "seed": 1}
    command = ["{env}", '{"a":{"b":{seed}}}', "${{HOME}}", "--w={params.net.sizes}"]
    words = fill_command(command, Trainer().spec("t"), values)
    assert words == ["{seed} {{x}}", '{"a":{"b":1}}', "${HOME}", "--w=[8,16]"]
