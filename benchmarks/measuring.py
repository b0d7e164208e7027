"""What the benchmarks share: throwaway studies, and the cost of a command."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from harness import BIN, StudyFolder

NO_OP = """echo '{"step": 1, "return": 1}' > metrics.jsonl"""
NO_OP_COMMAND = ["sh", "-c", NO_OP, "{seed}", "{env}", "{algo}"]
NO_OP_STUDY = {"steps": 1, "trainers": {"toy": {"command": NO_OP_COMMAND}}}
SNAKEMAKE = BIN / "snakemake"


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float  # of the command and all that it started, orphans included
    megabytes: float  # the peak of its largest process


def measure(*command: str | Path, cwd: Path) -> Cost:
    with tempfile.TemporaryFile() as output:
        accounted = [sys.executable, Path(__file__).with_name("accounting.py"), *command]
        answer = subprocess.run(accounted, cwd=cwd, stdout=subprocess.PIPE, stderr=output)
        if answer.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-3000:].decode()}")
    return Cost(*json.loads(answer.stdout))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rlgrid-bench-") as folder:
        yield Path(folder)


@contextmanager
def study_of(**settings: object) -> Iterator[StudyFolder]:
    with scratch() as folder:
        study = StudyFolder(folder / "study")
        study.write(**settings)
        try:
            yield study
        finally:
            study.close()


def no_op_grid(runs: int) -> dict[str, object]:
    models = {name: {} for name in "abcde"}
    return NO_OP_STUDY | {
        "envs": [f"E{i}" for i in range(10)],
        "models": models,
        "seeds": runs // 50,
    }


@contextmanager
def bare_snakemake(runs: int) -> Iterator[Path]:
    """The least that Snakemake needs for the same grid: one shell rule, with its defaults."""
    command = "cd runs/{wildcards.seed} && " + NO_OP.replace("{", "{{").replace("}", "}}")
    with scratch() as folder:
        (folder / "Snakefile").write_text(
            f'rule all:\n    input: expand("runs/{{seed}}/metrics.jsonl", seed=range({runs}))\n'
            'rule train:\n    output: "runs/{seed}/metrics.jsonl"\n'
            f"    shell: {command!r}\n"
        )
        yield folder


def table(title: str, header: list[str], rows: Iterable[list[object]]) -> None:
    """As Markdown, so that it can go into the docs as it is."""
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
