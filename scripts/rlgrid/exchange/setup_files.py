"""What a reviewer needs to begin: a README, the packages' versions, and rlgrid itself."""

import base64
import hashlib
import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from importlib.metadata import distribution, distributions
from pathlib import Path

from jinja2 import Template

import rlgrid
from rlgrid.exchange.cleaning import Cleaner
from rlgrid.exchange.study_copy import venv_of
from rlgrid.exchange.zipping import zip_bytes
from rlgrid.files import write_text
from rlgrid.runs.run import Run, folder_name

README = Path(__file__).with_name("README.md")
# In a clone of rlgrid, users may have edited these. Its other profiles and studies stay out.
EDITABLE = ("Snakefile", "profiles/default/config.yaml")
PLUGIN = "snakemake_executor_plugin_aws-batch"

Packages = dict[str, list[str]]  # the versions that a run imported


def write_setup(
    top: Path,
    wheel: Path,
    finished: list[tuple[Run, Packages]],
    unfinished: int,
    missing: list[str],
    sites: set[str],
) -> None:
    """Write the README and the requirements.

    `missing` is the data that is left out, and `sites` are the folders of the runs' packages.
    """
    study, first = wheel.parent, finished[0][0]
    own_pythons = []
    for trainer, lines in _requirements(finished, set(_unpublished(sites))).items():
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
        unfinished=unfinished,
        subfolder=shlex.quote(str(study.relative_to(top))),
        report=folder_name(first.study),
        example=shlex.quote(f"{first.env}/{first.label}/{first.seed}"),
        own_pythons=own_pythons,
        missing=missing,
    )
    write_text(top / README.name, text, durable=False)


def _requirements(
    finished: list[tuple[Run, Packages]], unpublished: set[str]
) -> dict[str, list[str]]:
    """Return the lines for each trainer that has its own Python, and under "" for all others."""
    counts: dict[str, dict[str, Counter[str]]] = {"": defaultdict(Counter)}
    for run, packages in finished:
        has_own = any(run.trainer[key] for key in ("python", "conda", "container"))
        own = counts.setdefault(run.trainer["name"] if has_own else "", defaultdict(Counter))
        for name in packages.keys() - {"rlgrid", "python"}:
            own[name].update(packages[name])
    return {
        key: [_line(name, own[name], name in unpublished) for name in sorted(own)]
        for key, own in counts.items()
    }


def _unpublished(sites: Iterable[str]) -> Iterator[str]:
    """Yield the packages that came from a folder or from git. An index may have a namesake."""
    for package in distributions(path=sorted(sites)):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        is_from_conda = "conda" in (package.read_text("INSTALLER") or "")  # which builds in folders
        if origin.keys() & {"dir_info", "vcs_info"} and not is_from_conda:
            yield re.sub(r"[-.]", "_", package.name.lower())


def _line(package: str, versions: Counter[str], is_unpublished: bool) -> str:
    """Pin the commonest version, without a local part such as +cpu, which no index may have."""
    usual = max(sorted(versions), key=versions.__getitem__).partition("+")[0]
    comment = (
        f"  # the runs had {', '.join(sorted(versions))}" if versions.keys() != {usual} else ""
    )
    line = f"{package}=={usual}{comment}\n"
    return f"# Not from an index: {line}" if is_unpublished else line


def write_wheel(study: Path, workflow: Path, cleaner: Cleaner) -> Path:
    """Pack the running rlgrid, which no index has. Its `EDITABLE` files pass through `workflow`."""
    package, installed = Path(rlgrid.__file__).parent, distribution("rlgrid")
    sources = (
        path for folder in (package, package.with_name(PLUGIN)) for path in folder.rglob("*")
    )
    paths = {str(path.relative_to(package.parent)): path for path in sources}
    paths |= {f"rlgrid/workflow/rules/{p.name}": p for p in rlgrid.WORKFLOW.glob("rules/*")}
    for name in EDITABLE:
        cleaned = cleaner.clean_file(name, (rlgrid.WORKFLOW / name).read_bytes())
        write_text(workflow / name, cleaned.decode(), durable=False)
        paths[f"rlgrid/workflow/{name}"] = workflow / name
    files = {n: p.read_bytes() for n, p in paths.items() if p.is_file() and p.suffix != ".pyc"}
    info = f"rlgrid-{installed.version}.dist-info"
    for name in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/METADATA"] = files[f"{info}/METADATA"].partition(b"\n\n")[0]  # no README
    record = [
        f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in sorted(files.items())
    ]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = study / f"rlgrid-{installed.version}-py3-none-any.whl"
    wheel.write_bytes(zip_bytes(files))
    return wheel


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
