import random

import hill
import pytest

from chaos import BACKENDS
from harness import StudyFolder, wait_until

KILLS = ("kill_driver", "kill_runner", "kill_trainer", "kill_everything", "kill_trainer") * 2


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_ten_kills_change_no_decision(study, request, tmp_path, backend):
    settings = {"budget": 3, "params": {"pause": 0.1, "gate": 19}}  # which outlasts the kills
    calm = StudyFolder(tmp_path / "calm")
    hill.write(calm, **settings)
    calm.open_gate()
    calm.snakemake("--cores", "8")

    hill.write(study, **settings)
    rig = None if backend == "local" else request.getfixturevalue(backend)
    chaos = BACKENDS[backend](study, random.Random(0), rig)

    for fault in KILLS:
        wait_until(lambda fault=fault: chaos.strike(fault), seconds=600)
    study.open_gate()
    for _ in range(2):  # the first call may still meet the last kill's jobs
        wait_until(lambda: chaos.tend() or chaos.driver.process.poll() is not None, seconds=900)
        chaos.driver = study.start("--rerun-incomplete")
    chaos.driver.finish(seconds=900)
    assert hill.trials(study) == hill.trials(calm)
    assert study.scores() == calm.scores()
