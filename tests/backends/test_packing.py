"""How many runs go into each job."""

from types import SimpleNamespace

import pytest

from rlgrid.backends.packing import Packer


class Job(SimpleNamespace):
    """As much of Snakemake's as the packer reads."""

    name, conda_env = "train", None
    is_local = False
    __hash__, __eq__ = object.__hash__, object.__eq__

    def reset_params_and_resources(self):
        pass


@pytest.mark.parametrize(
    ("runs", "slots", "asked", "sizes"),
    [
        (130, 200, {"runs_per_job": 40}, [40, 40, 25, 25]),
        (130, 2, {"runs_per_job": 40}, [40, 40]),
        (40, 200, {"runs_per_job": 40}, [40]),
        (40, 4, {"runs_per_job": 40}, [10] * 4),
        (3, 200, {"gpu": 1, "runs_per_gpu": 4, "runs_per_job": 40}, [3]),
        (8, 4, {"gpu": 1, "runs_per_gpu": 4}, [4, 4]),
        (2, 4, {"gpu": 0, "runs_per_gpu": 4}, [1, 1]),
        (2, 4, {"nodes": 2, "runs_per_job": 4}, [1, 1]),
    ],
)
def test_sizes(tmp_path, monkeypatch, runs, slots, asked, sizes):
    monkeypatch.chdir(tmp_path)
    outputs = (f"results/runs/A/m/{seed}-0/result.json" for seed in range(runs))
    ready = [Job(output=[file], priority=-n, resources=asked) for n, file in enumerate(outputs)]
    packer, packs = Packer(sends_packs=True), []
    while chosen := ready[: slots - len(packs)]:
        packs += packer.pack(chosen, ready, idle=slots - len(packs) - len(chosen)).values()
        ready = [job for job in ready if not any(job in pack.jobs for pack in packs)]
    assert [len(pack.jobs) for pack in packs] == sizes
