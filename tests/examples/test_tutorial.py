"""docs/tutorial.md, followed as a reader would."""

import csv
import os
import re
import subprocess

import pytest

from harness import BIN, REPOSITORY

BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


@pytest.mark.slow
def test_the_tutorial_ends_with_a_tuned_and_published_model(tmp_path):
    steps = [
        f"cat > {name} <<'END'\n{text}END" if name else text
        for name, _, text in BLOCK.findall((REPOSITORY / "docs/tutorial.md").read_text())
    ]
    environ = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", "\n".join(steps)]
    done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    results = tmp_path / "climbing/results"
    assert "searched is ahead of plain" in (results / "reports/tuned/index.html").read_text()
    with (results / "reports/tuned/runs.csv").open() as file:
        assert {row["state"] for row in csv.DictReader(file)} == {"finished"}
    repository = results / "publish/tuned/tuned-searched-CartPole-v1"
    assert (repository / "policy.npy").exists()
    assert "with a budget of 6 full runs" in (repository / "README.md").read_text()
