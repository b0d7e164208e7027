"""What a reviewer needs to begin: a README, the packages' versions, and rlgrid itself."""

import base64
import hashlib
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

from jinja2 import Template

import rlgrid
from rlgrid.exchange.study_copy import venv_of
from rlgrid.exchange.zipping import zip_bytes
from rlgrid.files import write_text
from rlgrid.runs.run import Run, folder_name

README = Path(__file__).with_name("README.md")
WORKFLOW_FILES = (
    "Snakefile",
    "config.yaml",
    "envs/trainer.yaml",
    "profiles/*/*",
    "rules/*",
    "templates/*",
)
PLUGIN = "snakemake_executor_plugin_aws-batch"

Packages = dict[str, list[str]]  # the versions that a run imported


def write_setup(
    top: Path, subfolder: Path, finished: list[tuple[Run, Packages]], missing: Iterable[str]
) -> Path:
    """Write the files into an archive, and return rlgrid's wheel. `missing` is data left out."""
    study, first = top / subfolder, finished[0][0]
    wheel = study / f"rlgrid-{distribution('rlgrid').version}-py3-none-any.whl"
    wheel.write_bytes(_wheel())
    own_pythons = []
    for trainer, lines in _requirements(finished).items():
        if trainer:
            own_pythons.append((venv_of(trainer), f"requirements-{folder_name(trainer)}.txt"))
            write_text(study / own_pythons[-1][1], "".join(lines), durable=False)
        else:
            extra = "[sb3]" if any(run.is_built_in for run, _ in finished) else ""
            text = "".join([f"./{wheel.name}{extra}\n", *lines])
            write_text(study / "requirements.txt", text, durable=False)
    text = Template(README.read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True).render(
        name=first.study,
        runs=len(finished),
        subfolder=shlex.quote(str(subfolder)),
        report=folder_name(first.study),
        example=shlex.quote(f"{first.env}/{first.label}/{first.seed}"),
        own_pythons=own_pythons,
        missing=sorted(missing),
    )
    write_text(top / README.name, text, durable=False)
    return wheel


def _requirements(finished: list[tuple[Run, Packages]]) -> dict[str, list[str]]:
    """Return the lines for each trainer that has its own Python, and under "" for all others."""
    counts: dict[str, dict[str, Counter[str]]] = {"": defaultdict(Counter)}
    for run, packages in finished:
        has_own = any(run.trainer[key] for key in ("python", "conda", "container"))
        own = counts.setdefault(run.trainer["name"] if has_own else "", defaultdict(Counter))
        for name in packages.keys() - {"rlgrid", "python"}:
            own[name].update(packages[name])
    return {key: [_line(*entry) for entry in sorted(own.items())] for key, own in counts.items()}


def _line(package: str, versions: Counter[str]) -> str:
    """Pin the commonest version, without a local part such as +cpu, which no index may have."""
    usual = max(sorted(versions), key=versions.__getitem__).partition("+")[0]
    comment = (
        f"  # the runs had {', '.join(sorted(versions))}" if versions.keys() != {usual} else ""
    )
    return f"{package}=={usual}{comment}\n"


def _wheel() -> bytes:
    """Pack the rlgrid that is running, since no index has it."""
    package, installed = Path(rlgrid.__file__).parent, distribution("rlgrid")
    sources = (
        path for folder in (package, package.with_name(PLUGIN)) for path in folder.rglob("*")
    )
    paths = {str(path.relative_to(package.parent)): path for path in sources}
    for path in (path for pattern in WORKFLOW_FILES for path in rlgrid.WORKFLOW.glob(pattern)):
        paths[f"rlgrid/workflow/{path.relative_to(rlgrid.WORKFLOW)}"] = path
    files = {n: p.read_bytes() for n, p in paths.items() if p.is_file() and p.suffix != ".pyc"}
    info = f"rlgrid-{installed.version}.dist-info"
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = [
        f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in sorted(files.items())
    ]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return zip_bytes(files)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
