import pytest

from chaos import BACKENDS, WITH_PACKS, run_chaos


@pytest.mark.parametrize(
    "backend", ["local", *(pytest.param(b, marks=pytest.mark.slow) for b in ("slurm", "batch"))]
)
def test_each_kind_of_fault_loses_nothing(study, request, backend):
    rig = None if backend == "local" else request.getfixturevalue(backend)
    count = len(BACKENDS[backend].faults) * (2 if rig else 1)
    _, damage = run_chaos(study, backend, rig, count, seed=1)
    assert not any(damage.values()), damage


@pytest.mark.slow
@pytest.mark.parametrize("backend", WITH_PACKS)
def test_each_kind_of_fault_loses_nothing_in_packs(study, request, backend):
    rig, count = request.getfixturevalue(backend), len(WITH_PACKS[backend].faults)
    _, damage = run_chaos(study, backend, rig, count, seed=1, packs=True)
    assert not any(damage.values()), damage
