"""Every study file, command and link in the docs."""

import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from snakemake.cli import get_argument_parser

from harness import REPOSITORY
from rlgrid.cli import parser
from rlgrid.study import load_study
from rlgrid.study.sections.study_file import StudyFile

PAGES = [
    path.relative_to(REPOSITORY)
    for pattern in ("*.md", "docs/*.md", "examples/**/*.md")
    for path in sorted(REPOSITORY.glob(pattern))
]


def blocks(page, language):
    return re.findall(
        rf"^ *```{language}\n(.*?)^ *```", (REPOSITORY / page).read_text(), re.M | re.S
    )


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_study_files_load(page, tmp_path):
    for block in blocks(page, "yaml"):
        values = YAML(typ="safe").load(block)
        if {"envs", "models"} <= values.keys():
            (tmp_path / "study.yaml").write_text(block)
            assert load_study(tmp_path / "study.yaml").runs
        else:  # a part of a study
            StudyFile.model_validate({"envs": "A", "models": "m"} | values)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_commands_are_understood(page, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    text = Path(page).read_text()
    lines = [line for block in blocks(page, "(?:sh|text)") for line in block.splitlines()]
    lines += re.findall(r"`((?:snakemake|make|python benchmarks/)[^`\n]*)`", text)
    for line in lines:
        if not (
            found := re.match(r" *(?:[A-Z_]+=\S+ )?((?:snakemake|rlgrid|make|python) .*)", line)
        ):
            continue
        program, *arguments = shlex.split(found[1].partition("||")[0].rstrip("\\"), comments=True)
        if program == "rlgrid":
            parser.build_parser().parse_args(arguments)
        elif program == "make":
            assert f"\n{arguments[0]}:" in Path("Makefile").read_text()
        elif program == "python":
            assert arguments[0].startswith("-") or Path(arguments[0]).exists()
        else:
            options = get_argument_parser().parse_args(arguments)
            own_rules = re.findall(r"^rule (\w+):", text, re.M)
            assert set(options.targets) <= {"report", "publish_all", "sync", *own_rules}
            assert all(Path(profile).is_dir() for profile in options.profile or [])
            study = Path(*options.configfile or ["config.yaml"])
            if study.exists() or study.parent != Path():  # or else it is the reader's own
                load_study(study, options.config or [])


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", (REPOSITORY / page).read_text(), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        name, _, anchor = link.partition("#")
        target = (REPOSITORY / page).parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], link
