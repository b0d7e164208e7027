"""`rlgrid commands` and `rlgrid debug`."""

import json
import subprocess

import pytest

from harness import BIN, TOY
from rlgrid import UserError
from rlgrid.cli.parser import build_parser
from rlgrid.files import digest

TELLS = """
import json, os, sys
settings = json.load(open(sys.argv[1]))
seen = {"argv": sys.argv[2:], "tracking": settings["tracking"], **os.environ}
open(f"told-{os.environ['RLGRID_ROLE']}-{os.environ['RLGRID_RANK']}", "w").write(json.dumps(seen))
"""


@pytest.fixture
def here(study, monkeypatch):
    monkeypatch.chdir(study.root)
    (study.root / "tells.py").write_text(TELLS)
    return study


def rlgrid(*arguments):
    options = build_parser().parse_args(arguments)
    options.command(options)


def told(root, tree):
    files = root.glob(f"results/{tree}/*/*/*/work/told-*")
    return {file.name.removeprefix("told-"): json.loads(file.read_text()) for file in files}


def test_each_printed_line_starts_one_process(here, capsys, monkeypatch):
    monkeypatch.setenv("MY_KEY", "a secret")
    odd = "it's $(touch x) `a`\n;"
    command = "python -S {root}/tells.py {run_json} {params}"
    roles = {"learner": {"command": command}, "actor": {"command": command, "count": 2}}
    here.write(trainers={"toy": {"roles": roles}}, params={"text": odd}, seeds=2)

    rlgrid("commands", "A/m/1")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3 and "a secret" not in str(lines)
    assert not (here.root / "results").exists()

    for line in lines:
        subprocess.run(["bash", "-c", line], check=True, cwd="/")
    seen = told(here.root, "runs")
    assert seen.keys() == {"learner-0", "actor-0", "actor-1"}
    assert seen["actor-1"]["argv"] == ["--text", odd]
    assert seen["actor-1"]["WORLD_SIZE"] == "2"


def test_debugging_a_run_that_has_not_started_reaches_no_tracker(here):
    command = "python -S {root}/tells.py {run_json}"
    environ = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}
    roles = {
        "learner": {"command": command, "environ": environ},
        "server": {"command": "sleep 600", "service": True},
    }
    here.write(trainers={"toy": {"roles": roles}}, tracking={"wandb": {"project": "p"}})

    with pytest.raises(SystemExit, match=r"^0$"):
        rlgrid("debug", "A/m/0")
    seen = told(here.root, "debug")["learner-0"]
    assert (seen["tracking"], seen["WANDB_MODE"]) == ({}, "disabled")
    assert seen["MLFLOW_TRACKING_URI"].startswith(f"sqlite:///{here.root}/results/debug/")
    assert not (here.root / "results/runs").exists()
    with pytest.raises(UserError, match="Did you mean 'server-0'"):
        rlgrid("debug", "A/m/0", "--process", "server")


def test_a_child_is_not_debugged_without_its_parent(here):
    toy = TOY | {"command": TOY["command"] + " --from {parent}"}
    here.write(trainers={"toy": toy}, init_from={"env": "B"})
    with pytest.raises(UserError, match=r"its parent .* has not finished"):
        rlgrid("debug", "A/m/0")


def test_a_failed_run_is_debugged_from_its_checkpoint_with_the_current_code(here, capsys):
    models = {"good": {}, "bad": {"sweep": {"crash_at": [7, 8]}}}
    here.write("base.yaml", models=models)
    (here.root / "mine.yaml").write_text("extends: base.yaml\n")
    selecting = "models=[good,bad[crash_at=7.0]]"
    here.snakemake("--retries=0", "--configfile", "mine.yaml", "--config", selecting, code=1)
    assert [row["model"] for row in here.table(study="mine-scratch")] == ["good", "bad[crash_at=7]"]

    rlgrid("commands", "--configfile", "mine.yaml")
    assert [line[-2:] for line in capsys.readouterr().out.splitlines()] == ["7)", "8)"]

    failed, _ = here.folders()
    (failed / "work/latest").symlink_to(failed / "work/checkpoint")
    before = digest(failed)
    script = here.root / "toy_trainer.py"
    script.write_text(script.read_text().replace("raise RuntimeError(", "breakpoint(); print("))

    def session(*flags):
        typed = "p 'at', step, checkpoint.exists()\n!open('latest', 'w').write('9')\nc\n"
        command = [BIN / "rlgrid", "debug", "A/bad[crash_at=7]", "--configfile=mine.yaml", *flags]
        return subprocess.run(command, input=typed, text=True, capture_output=True, check=True)

    first = session()
    assert "('at', 7, True)" in first.stdout
    assert f"results/debug/A/bad/{failed.name}" in first.stderr
    session("--fresh")
    assert [event["step"] for event in here.events("start")[-2:]] == [5, 0]
    assert digest(failed) == before
