"""The JAX example, with the real rejax."""

import json
import shutil
from collections import defaultdict
from importlib.util import find_spec

import pytest

from harness import REPOSITORY

pytestmark = pytest.mark.slow

# The trainer cannot tell the two apart. Seed 2 has other mates in each, and another place.
TWICE = """
extends: examples/many_seeds/study.yaml
name: toy
steps: 10000
resources: {threads: 1}
models: {first: {algo: ppo, seeds: [0, 1, 2]}, second: {algo: ppo, seeds: [2, 3, 4]}}
"""


def test_seeds_learn_in_one_process_and_do_not_depend_on_their_mates(study, require):
    require(find_spec("rejax"), "rejax is not installed")
    shutil.copytree(REPOSITORY / "examples/many_seeds", study.root / "examples/many_seeds")
    (study.root / "twice.yaml").write_text(TWICE)
    study.snakemake("--cores", "2", "--configfile", "twice.yaml")

    results = [json.loads((folder / "result.json").read_text()) for folder in study.folders()]
    processes = [sorted(result["provenance"]["seeds"]) for result in results]
    assert processes == 3 * [[0, 1, 2]] + 3 * [[2, 3, 4]]
    curves = defaultdict(dict)
    for row in study.table("curves.csv"):
        curves[row["model"], int(row["seed"])][int(row["step"])] = float(row["return"])
    assert all(list(curve) == [2000, 4000, 6000, 8000, 10000] for curve in curves.values())
    assert curves["first", 2] == curves["second", 2]
    assert len({tuple(curve.values()) for curve in curves.values()}) == 5
    assert sum(study.scores()) / 6 > 100  # acting at random gives 22
