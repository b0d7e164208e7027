"""The tutorial and the pages by task, followed as a reader would."""

import csv
import os
import re
import shutil
import subprocess

import pytest

from harness import BIN, REPOSITORY

BLOCK = re.compile(r"(?:as\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


def script_of(page, until="\0"):
    text = (REPOSITORY / "docs" / page).read_text().partition(until)[0]
    blocks = BLOCK.findall(text)
    return [f"cat > {name} <<'END'\n{text}END" if name else text for name, _, text in blocks]


def follow(steps, folder):
    environ = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", "\n".join(steps)]
    done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "said"),
    [
        ("fixed-a-bug.md", ["They train again", "Kept 3 runs", "Removed"]),
        ("tune-fairly.md", ["trials worth 8 full runs", "Tuned plain", "Tuned forgetful"]),
        ("run-went-wrong.md", ["invalid float value", "The same score", "(1 in this call)"]),
        ("colleague.md", ["1 tuning", "Took 6 runs", "12 of 12 runs finished (0 in this call)"]),
        ("camera-ready.md", ["Output written on paper.pdf", "The same score, and the same curve"]),
    ],
)
def test_a_page_by_task(tmp_path, require, page, said):
    require(page != "camera-ready.md" or shutil.which("pdflatex"), "pdflatex is not installed")
    output = follow(script_of("tutorial.md", until="## 3.") + script_of(page), tmp_path)
    assert [words for words in said if words not in output] == [], output


@pytest.mark.slow
def test_the_tutorial_ends_with_a_tuned_and_published_model(tmp_path):
    follow(script_of("tutorial.md"), tmp_path)

    results = tmp_path / "climbing/results"
    assert "searched is ahead of plain" in (results / "reports/tuned/index.html").read_text()
    with (results / "reports/tuned/runs.csv").open() as file:
        assert {row["state"] for row in csv.DictReader(file)} == {"finished"}
    repository = results / "publish/tuned/tuned-searched-CartPole-v1"
    assert (repository / "policy.npy").exists()
    assert "with a budget of 6 full runs" in (repository / "README.md").read_text()
