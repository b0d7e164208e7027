"""Code that is edited between calls and during them, through the real `snakemake`."""

import json
import shutil
import venv

import pytest

from harness import wait_until

TRAIN = """
import json, os, sys, time
from pathlib import Path
from shared import BASE

events = Path(os.environ.get("TOY_EVENTS", f"{sys.argv[1]}/events.jsonl"))
with events.open("a") as file:
    print(json.dumps({"event": "start", "algo": Path(__file__).stem}), file=file)
while (events.parent / "hold").exists():
    time.sleep(0.05)
from late import BONUS

Path(sys.argv[1], "best.json").write_text(str(time.time()))
Path("metrics.jsonl").write_text(json.dumps({"step": 10, "return": BASE + BONUS + OWN}))
"""
TRAINER = {"command": "python {root}/{algo}.py {root} {seed}", "resume": "continue"}


def edit(study, **modules):
    for name, text in modules.items():
        is_trainer = name in ("ppo", "dqn")
        (study.root / f"{name}.py").write_text(text + TRAIN * is_trainer)


@pytest.fixture
def lab(study):
    edit(study, ppo="OWN = 1", dqn="OWN = 2", shared="BASE = 10", late="BONUS = 0")
    return study


def call(study, *arguments, code=0, **settings):
    """What trained, the scores, and what was said."""
    before = len(study.events("start"))
    study.write(**{"models": ["ppo", "dqn"], "trainers": {"toy": TRAINER}} | settings)
    output = study.snakemake(*arguments, code=code)
    trained = sorted(event["algo"] for event in study.events("start")[before:])
    return trained, [float(row["score"] or "nan") for row in study.table()], output


def page(study):
    return (study.root / "results/reports/toy/index.html").read_text()


def make_dear(study):
    for result in study.root.glob("results/runs/*/*/*/result.json"):
        result.write_text(json.dumps(json.loads(result.read_text()) | {"seconds": 3600}))


def test_the_least_is_trained_and_nothing_is_overwritten(lab):
    assert call(lab)[:2] == (["dqn", "ppo"], [11, 12])
    edit(lab, ppo='"""PPO."""\nOWN = (1)  # tuned', plots="import shared")
    assert call(lab, seeds=2)[:2] == (["dqn", "ppo"], [11, 12, 11, 12])
    assert "Mixed" not in page(lab)

    edit(lab, dqn="OWN = 5")
    assert [run["outdated"] for run in lab.status()] == [False, True] * 2
    assert "-OWN = 2\n+OWN = 5" in lab.rlgrid("diff")
    trained, scores, output = call(lab)
    assert (trained, scores) == (["dqn"], [11, 15])
    assert "dqn.py has changed since 1 run" in output
    old, new = (f.name for f in lab.folders() if "/dqn/0-" in str(f))
    assert "-OWN = 2\n+OWN = 5" in lab.rlgrid("diff", old, new)

    edit(lab, dqn="OWN = 2")
    renamed = {"ppo": {"version": 2}, "ours": {"algo": "dqn"}}
    assert call(lab, models=renamed)[:2] == (["ppo"], [11, 12])
    assert not list(lab.root.glob("results/runs/*/*/*/code"))


def test_dear_runs_wait_for_an_answer(lab):
    call(lab)
    make_dear(lab)
    edit(lab, shared="BASE = 20")
    trained, _, output = call(lab, code=1, seeds=2)
    assert (trained, len(lab.folders())) == ([], 2)
    for words in ("shared.py has changed", "2h 00m", "rlgrid keep", "on_code_change=retrain"):
        assert words in output
    assert call(lab, "report")[1] == [11, 12]
    assert "Older code" in page(lab)
    [table] = lab.root.glob("results/reports/*/table.tex")
    assert "Some runs are of older code." in table.read_text()

    assert call(lab, seeds=2, on_code_change="keep")[1] == [11, 12, 21, 22]
    assert "different versions of shared.py" in page(lab)
    assert "Kept 2 runs of `ppo`, `dqn`" in lab.rlgrid("keep")
    assert call(lab, seeds=2)[0] == []
    assert "Edits kept" in page(lab)
    assert "Mixed" not in page(lab)

    edit(lab, shared="BASE = 30")
    assert call(lab, "--config", "on_code_change=retrain")[:2] == (["dqn", "ppo"], [31, 32])


def test_an_edit_that_is_kept_and_then_undone_mixes_nothing(lab):
    call(lab, models="ppo")
    edit(lab, shared="BASE = 10 + 0")
    lab.rlgrid("keep")
    edit(lab, shared="BASE = 10")
    assert call(lab)[0] == ["dqn"]
    assert "Mixed" not in page(lab)


def test_runs_without_a_record_count_as_made_by_the_code_of_the_first_call(lab):
    call(lab)
    shutil.rmtree(lab.root / "results/code")
    for folder in lab.folders():
        for name in ("run.json", "result.json"):
            stored = json.loads((folder / name).read_text())
            del stored["code"]
            (folder / name).write_text(json.dumps(stored))
        attempts = json.loads((folder / "attempts.json").read_text())
        del attempts[0]["provenance"]["code"]
        (folder / "attempts.json").write_text(json.dumps(attempts))
        (folder / "reads.json").unlink()
    assert call(lab, "--config", "models=ppo")[0] == []
    assert [run["outdated"] for run in lab.status()] == [False, False]
    edit(lab, dqn="OWN = 5")
    assert [run["outdated"] for run in lab.status()] == [True, True]  # either may have read it


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_failed_run_goes_on_from_a_checkpoint_of_older_code_only_if_it_is_kept(lab, is_kept):
    edit(lab, late="raise ValueError")
    (lab.root / "ppo.py").write_text(f"OWN = 1; open('checkpoint', 'w').write('x'){TRAIN}")
    call(lab, "--retries", "0", code=1, models="ppo")
    edit(lab, late="BONUS = 100")
    if is_kept:
        lab.rlgrid("keep")
    assert call(lab, models="ppo")[:2] == (["ppo"], [111])
    (result,) = lab.root.glob("results/runs/*/*/*/result.json")
    assert json.loads(result.read_text())["attempts"] == 1 + is_kept
    assert ("Edits kept" in page(lab)) == is_kept
    assert call(lab, models="ppo")[0] == []


@pytest.mark.parametrize("profile", ["default", "slurm", "aws-batch"])
def test_waiting_runs_keep_their_code_through_an_edit_and_a_dead_driver(lab, request, profile):
    if profile != "default":
        request.getfixturevalue({"aws-batch": "batch"}.get(profile, profile))
    lab.write(models="ppo", seeds=3, trainers={"toy": TRAINER})
    (lab.root / "hold").touch()
    driver = lab.start("--profile", f"profiles/{profile}", "--jobs", "1")
    lab.wait_for("start")
    edit(lab, ppo="OWN = 500", late="BONUS = 500")
    driver.kill_tree()

    driver = lab.start("--rerun-incomplete")
    wait_until(lambda: "Study toy" in driver.output)
    (lab.root / "hold").unlink()
    assert "ppo.py" in driver.finish()
    assert lab.scores() == [11, 11, 11]


def test_an_editable_package_and_data_beside_the_code_are_found(study, tmp_path):
    repo = tmp_path / "repo"
    for name, text in {
        "src/lab/__init__.py": "",
        "src/lab/late.py": "BONUS = 100",
        "tables/base.txt": "20",
    }.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)
    (repo / "src/lab/main.py").write_text(
        "from pathlib import Path\n"
        "BASE = int((Path(__file__).parents[2] / 'tables/base.txt').read_text())\n"
        "OWN = int(Path('data/own.txt').read_text())\n"
        + TRAIN.replace("from shared import BASE", "")
        .replace("from late", "from lab.late")
        .replace('Path("metrics.jsonl")', 'Path(sys.argv[2], "metrics.jsonl")')
    )
    (study.root / "data").mkdir()
    (study.root / "data/own.txt").write_text("3")
    venv.create(tmp_path / "venv", symlinks=True)
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "lab.pth").write_text(f"{repo}/src")
    trainer = {"command": "python -m lab.main {root} {work_dir}", "cwd": "{root}"}
    study.write(trainers={"toy": trainer | {"python": str(tmp_path / "venv/bin/python")}})

    (study.root / "hold").touch()
    driver = study.start()
    study.wait_for("start")
    (repo / "src/lab/late.py").write_text("BONUS = 900")
    (study.root / "hold").unlink()
    assert "late.py has changed since 1 run" in driver.finish()
    assert study.scores() == [123]
    assert study.status()[0]["outdated"]
    assert not [path for path in (study.root / "results").rglob("*") if path.is_symlink()]
