"""Planning a large study, beside bare Snakemake: as a dry run, and until the first run starts."""

import argparse
import os
import time
from pathlib import Path

from measuring import SNAKEMAKE, Cost, bare_snakemake, measure, no_op_grid, study_of, table

from harness import Call  # isort: skip (measuring puts it on the path)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, nargs="+", default=[500, 5_000, 50_000])


def until(pattern: str, cwd: Path) -> Cost:
    """What `snakemake` has cost when such a path appears."""
    started = time.perf_counter()
    call = Call([SNAKEMAKE, "--cores", "2"], cwd, os.environ, cwd / ".output")
    try:
        while not any(cwd.glob(pattern)):
            assert call.process.poll() is None, call.output
            time.sleep(0.05)
        cpu, memory = sum(call.process.cpu_times()[:4]), call.process.memory_info().rss
        return Cost(time.perf_counter() - started, cpu, memory / 2**20)
    finally:
        call.kill_tree()


dry_runs: list[list[object]] = []
starts: list[list[object]] = []
for runs in parser.parse_args().runs:
    with bare_snakemake(runs) as folder, study_of(**no_op_grid(runs)) as study:
        bare, ours = (measure(SNAKEMAKE, "--dry-run", cwd=cwd) for cwd in (folder, study.root))
        dry_runs.append([f"{runs:,}", bare.cpu, ours.cpu, ours.cpu / bare.cpu, int(ours.megabytes)])
        bare, ours = until("runs", folder), until("results/runs/E0/*/0-*/work", study.root)
        times = [bare.wall, ours.wall, ours.wall / bare.wall]
        starts.append([f"{runs:,}", *times, ours.cpu / bare.cpu, int(ours.megabytes)])
table("A dry run", ["Pending runs", "Bare CPU s", "rlgrid CPU s", "Ratio", "rlgrid MB"], dry_runs)
table(
    "Until the first run starts",
    ["Pending runs", "Bare s", "rlgrid s", "Ratio", "Ratio of CPU time", "rlgrid MB"],
    starts,
)
