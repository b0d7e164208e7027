"""The JAX example, with the real rejax."""

import json
import shutil
from collections import defaultdict
from importlib.util import find_spec

import pytest

from harness import REPOSITORY

pytestmark = pytest.mark.slow


def curves_of(study, *settings):
    study.snakemake(
        *("--cores", "2", "--configfile", "examples/many_seeds/study.yaml"),
        *("--config", "name=toy", "steps=10000", *settings),
    )
    curves = defaultdict(list)
    for row in study.table("curves.csv"):
        curves[int(row["seed"])].append((int(row["step"]), float(row["return"])))
    return curves


def test_seeds_learn_in_one_process_and_do_not_depend_on_their_mates(study, require):
    require(find_spec("rejax"), "rejax is not installed")
    shutil.copytree(REPOSITORY / "examples/many_seeds", study.root / "examples/many_seeds")
    curves = curves_of(study, "seeds=4")

    for folder in study.folders():
        result = json.loads((folder / "result.json").read_text())
        assert sorted(result["provenance"]["seeds"]) == [0, 1, 2, 3]
    for curve in curves.values():
        assert [step for step, _ in curve] == [2000, 4000, 6000, 8000, 10000]
    assert len({tuple(curve) for curve in curves.values()}) == 4
    assert sum(study.scores()) / 4 > 100  # acting at random gives 22

    # XLA may round differently for another number of seeds, and in time such errors grow.
    again = curves_of(study, "seeds=[2, 7]", "version=2")
    assert len(study.folders()) == 6
    assert dict(again[2][:2]) == pytest.approx(dict(curves[2][:2]), rel=0.02)
