"""Seeded kills, cancellations, preemptions and outages, while a grid trains on one backend.

Then each fault that never passes, for a whole call. It needs root, to mount a small disk.
"""

import argparse
import sys
from contextlib import ExitStack

from measuring import scratch, table

# isort: off
import conftest  # noqa: F401 (it points every client at loopback)
from batch_service import BatchService
from chaos import BACKENDS, run_chaos
from harness import StudyFolder
from lasting_faults import LASTING, MOST_JOBS, outlast
from slurm_cluster import SlurmCluster


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, default="local")
    parser.add_argument("--kills", "--faults", type=int, help="default: 600 locally, or else 200")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    count = options.kills or (600 if options.backend == "local" else 200)

    with scratch() as folder, ExitStack() as stack:
        rig = None
        if options.backend != "local":
            rig = SlurmCluster() if options.backend == "slurm" else BatchService(folder / "jobs")
            stack.callback(rig.stop)

        def new_study(name: str) -> StudyFolder:
            study = StudyFolder(folder / name)
            if rig:
                rig.fill_in(study)
            stack.callback(study.close)
            return study

        study = new_study("chaos")
        struck, damage = run_chaos(study, options.backend, rig, count, options.seed, with_sb3=True)
        table("Faults", ["Kind", "Count"], [list(row) for row in sorted(struck.items())])
        table("Damage", ["Kind", "Count"], [list(row) for row in damage.items()])
        outcomes = {
            fault: outlast(new_study(fault), options.backend, rig, fault)
            for fault in LASTING[options.backend]
        }
    columns = ["Kind", f"Most jobs for a run, of {MOST_JOBS}", "Cause named", "Runs lost"]
    table("Faults that last", columns, [[fault, *outcome] for fault, outcome in outcomes.items()])
    return any(damage.values()) or not all(outcome.is_clean for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
