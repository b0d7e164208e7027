import os

import pytest

from chaos import BACKENDS, run_chaos


@pytest.mark.parametrize(
    "backend", ["local", *(pytest.param(b, marks=pytest.mark.slow) for b in ("slurm", "batch"))]
)
def test_each_kind_of_fault_loses_nothing(study, request, require, backend):
    require(os.geteuid() == 0, "mounting a small disk needs root")
    rig = None if backend == "local" else request.getfixturevalue(backend)
    count = len(BACKENDS[backend].faults) * (2 if rig else 1)
    _, damage = run_chaos(study, backend, rig, count, seed=1)
    assert not any(damage.values()), damage
