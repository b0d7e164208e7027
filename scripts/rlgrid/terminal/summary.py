"""What a call of `snakemake` says first and last."""

from pathlib import Path

from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.terminal import tables
from rlgrid.terminal.text import console, counts, notes

PLACES = {"local": "on this machine", "slurm": "on Slurm", "aws-batch": "on AWS Batch"}


def opening(study: Study, statuses: list[Status], to_train: int, backend: str) -> None:
    place = PLACES.get(backend, f"through {backend}")
    plan = f"Training {to_train:,} {place}." if to_train else "Nothing to train."
    console.print(f"Study {study.output_name}: ", counts(statuses), f". {plan}", sep="")


def closing(study: Study, statuses: list[Status], report: Path, trained: int | None) -> None:
    console.print()
    console.print(tables.cell_table(statuses, study.scale), soft_wrap=False)
    for remarks in filter(None, [notes(statuses), tables.problems(statuses)]):
        console.print()
        console.print(remarks)
    finished = sum(status.state == "finished" for status in statuses)
    now = "" if trained is None else f" ({trained:,} in this call)"
    console.print(f"\n{finished:,} of {len(statuses):,} runs finished{now}.", style="bold")
    console.print(f"Report: {report / 'index.html'}")
    console.print(f"Tables: {report / 'runs.csv'}, with curves.csv and summary.csv beside it")
