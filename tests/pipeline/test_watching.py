"""Seeing a study go wrong while it runs, and being told when it has ended."""

import json

import rlgrid
from harness import kill, wait_until

# Seed 2 learns nothing, and the loss of seed 3 turns NaN. From seed 1 on, they wait at step 20.
BREAKING = """
import json, os, sys, time
seed = int(sys.argv[1])
for step in range(1, 31):
    loss = float("nan") if seed == 3 and step > 17 else 1
    rows = [{"mode": "train", "return": step * (seed != 2) + seed / 8, "loss": loss}]
    rows.append({"mode": "eval", "return": -1000})
    with open("metrics.jsonl", "a") as file:
        file.writelines(json.dumps(row | {"step": step}) + "\\n" for row in rows)
    while seed and step == 20 and not os.path.exists(os.environ["RLGRID_ROOT"] + "/go"):
        time.sleep(0.05)
"""
HOOKS = """
onstart:
    shell("echo start >> hooks")
onsuccess:
    shell("echo success $(ls {REPORT}/index.html) >> hooks")
onerror:
    shell("echo error $(ls {REPORT}/index.html) >> hooks")
"""


def test_broken_runs_are_plain_to_see_and_count_in_no_statistic(study):
    (study.root / "break.py").write_text(BREAKING)
    metrics = {"where": {"mode": "train"}, "kind": "eval"}
    trainer = {"command": "python -S {root}/break.py {seed}", "metrics": metrics}
    study.write(trainers={"toy": trainer}, seeds=4, steps=30)
    driver = study.start("--cores", "4")
    latest = [None, 20.125, 0.25, 20.375]
    wait_until(lambda: [run["return"] for run in study.status()] == latest)
    wait_until(lambda: study.states()[0] == "finished")

    runs = study.status()
    assert [run["trend"] for run in runs] == [None, "rising", "flat", "rising"]
    assert [len(run["alerts"]) for run in runs] == [0, 0, 1, 1]
    output = " ".join(study.rlgrid("status").split())
    assert "return 20.12 rising" in output
    assert "seed 2: By step 20, its recent returns average 0.25, far below" in output
    assert "seed 3: 'loss' has been NaN or infinite since step 18" in output
    assert "driver" not in output

    study.snakemake("report")
    assert {row["seed"] for row in study.table("curves.csv")} == {"0"}
    assert {row["n"] for row in study.table("summary.csv")} == {"1"}
    rows = study.table("running.csv")
    assert [float(row["return"]) for row in rows if row["seed"] == "2"] == [0.25] * 20
    page = (study.root / "results/reports/toy/index.html").read_text()
    assert 'id="running"' in page and page.count("A running run looks wrong") == 2
    loaded = rlgrid.load(study.root)
    assert set(loaded.curves().seed) == {0}
    assert loaded.running().groupby(["seed", "state"])["return"].last().tolist() == latest[1:]

    kill(driver.process)
    wait_until(lambda: "The driver is dead" in study.rlgrid("status"))
    assert "The driver is dead" in study.rlgrid("status", "--json")
    study.open_gate()
    study.snakemake("--rerun-incomplete")
    output = study.rlgrid("status")
    assert "driver" not in output and "'loss' ended as NaN" in output
    assert not study.table("running.csv") and rlgrid.load(study.root).running().empty
    assert not (study.root / "results/reports/toy/figures/running.png").exists()
    attempts = json.loads((study.folders()[1] / "attempts.json").read_text())
    assert attempts[0]["returns"] == []


def test_a_resumed_run_shows_its_whole_curve(study):
    study.write(params={"crash_at": 7, "crashes": 1, "gate": 8})
    study.start()
    wait_until(lambda: study.status()[0]["return"] == 8)
    assert rlgrid.load(study.root).running().step.tolist() == list(range(1, 9))


def test_hooks_fire_once_and_only_when_the_work_has_ended(study):
    def fired():
        lines = (study.root / "hooks").read_text().splitlines()
        (study.root / "hooks").write_text("")
        return lines

    with (study.root / "Snakefile").open("a") as snakefile:
        snakefile.write(HOOKS)
    page = "results/reports/toy/index.html"
    study.write(params={"gate": 2})
    driver = study.start()
    study.wait_for_step(2)
    for arguments in (["report"], ["-n"]):
        study.snakemake(*arguments)
    study.rlgrid("stop")
    driver.finish(code=1)
    assert fired() == ["start"]

    study.open_gate()
    study.snakemake()
    assert fired() == ["start", f"success {page}"]
    study.snakemake()
    assert fired() == []

    (study.root / page).unlink()
    study.write(params={"crash_at": 1})
    study.snakemake("--retries", "0", code=1)
    assert fired() == ["start", f"error {page}"]
    study.snakemake("--retries", "0", "--no-hooks", code=1)
    assert fired() == []


def test_the_error_shown_is_the_one_that_ended_the_trainer(study):
    (study.root / "envs.py").write_text("class NotFound(Exception): pass")
    (study.root / "fail.py").write_text(
        "import envs\nclass Env:\n    def __del__(self): None()\n"
        "Env()\nenv = Env()\nraise envs.NotFound('no such env')\n"
    )
    study.write(trainers={"toy": {"command": "python -S {root}/fail.py {seed}"}})
    study.snakemake("--retries", "0", code=1)
    assert study.status()[0]["error"] == "envs.NotFound: no such env (exit code 1)"
