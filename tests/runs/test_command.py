import pytest

from rlgrid.runs.command import fill_command, param_values
from rlgrid.study.trainer_model import Trainer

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


def test_values_are_never_read_as_templates():
    values = param_values(PARAMS) | {"env": "{seed} {{x}}", "seed": 1}
    command = ["{env}", '{"a":{"b":{seed}}}', "${{HOME}}", "--w={params.net.sizes}"]
    words = fill_command(command, Trainer().spec("t"), values)
    assert words == ["{seed} {{x}}", '{"a":{"b":1}}', "${HOME}", "--w=[8,16]"]
