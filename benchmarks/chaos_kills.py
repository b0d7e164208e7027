"""Seeded kills, cancellations, preemptions and outages, while a grid trains on one backend."""

import argparse
import sys
from contextlib import ExitStack

from measuring import scratch, table

# isort: off
import conftest  # noqa: F401 (it points every client at loopback)
from batch_service import BatchService
from chaos import BACKENDS, WITH_PACKS, run_chaos
from harness import StudyFolder
from slurm_cluster import SlurmCluster


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, default="local")
    parser.add_argument("--kills", "--faults", type=int, help="default: 600 locally, or else 200")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--packs", action="store_true", help="several runs in each job")
    options = parser.parse_args()
    if options.packs and options.backend not in WITH_PACKS:
        parser.error("--packs needs --backend slurm or batch")
    count = options.kills or (600 if options.backend == "local" else 200)

    with scratch() as folder, ExitStack() as stack:
        study, rig = StudyFolder(folder / "chaos"), None
        if options.backend != "local":
            rig = SlurmCluster() if options.backend == "slurm" else BatchService(folder / "jobs")
            stack.callback(rig.stop)
            rig.fill_in(study)
        stack.callback(study.close)
        struck, damage = run_chaos(
            study, options.backend, rig, count, options.seed, with_sb3=True, packs=options.packs
        )
    table("Faults", ["Kind", "Count"], [list(row) for row in sorted(struck.items())])
    table("Damage", ["Kind", "Count"], [list(row) for row in damage.items()])
    return any(damage.values())


if __name__ == "__main__":
    sys.exit(main())
