"""Trainers that resume or end in odd ways get the score of their undisturbed twin."""

import json

TRAINER = """
import json, os, sys, time
from pathlib import Path

habit, checkpoint, crashed = sys.argv[1], Path("checkpoint"), Path("../crashed")
trained = int(checkpoint.read_text()) if checkpoint.exists() else 0
start = 0 if habit.startswith("recounts") else trained
end = start + 100 if habit == "overshoots" else 100
with open("metrics.jsonl", "w" if habit == "empties" else "a", buffering=1) as log:
    for step in range(start + 10, end + 1, 10):
        trained += 10
        broken = habit == "diverges" and step == 30
        print(json.dumps({"step": step, "return": float("nan") if broken else trained}), file=log)
        checkpoint.write_text(str(trained))
        if broken:
            raise ValueError("invalid logits")
        if habit == "recounts-slowly" and trained > step:
            time.sleep(600)
        if habit != "steady" and step == 80 and not crashed.exists():
            crashed.touch()
            os._exit(1)
"""
HABITS = ["steady", "overshoots", "empties", "recounts", "recounts-slowly", "recounts-declared"]


def test_one_retry_brings_each_to_its_twins_curve_and_a_divergence_needs_none(study):
    (study.root / "odd.py").write_text(TRAINER)
    odd = {"command": "python -S {root}/odd.py {model} {steps}", "resume": "continue"}
    models = {habit: {} for habit in [*HABITS, "diverges"]}
    models["recounts-declared"] = {"trainer": "declared"}
    trainers = {"toy": odd, "declared": odd | {"metrics": {"resumed_count": "from_zero"}}}
    study.write(models=models, trainers=trainers, steps=100)
    assert "begun clean, since the resumed trainer's count" in study.snakemake("--retries", "1")

    folders = {folder.parent.name: folder for folder in study.folders()}
    for habit in HABITS:
        rows = (folders[habit] / "curve.csv").read_text().split()[1:]
        assert rows == [f"{step},{step}.0" for step in range(10, 101, 10)], habit
    attempts = {k: json.loads((v / "attempts.json").read_text()) for k, v in folders.items()}
    outcomes = {habit: [a["outcome"] for a in its] for habit, its in attempts.items()}
    assert outcomes["recounts"] == outcomes["recounts-slowly"] == ["failed", "discarded", "exited"]
    assert (folders["recounts"] / "interrupted/attempt-2/checkpoint").read_text() == "180"
    assert attempts["recounts-declared"][-1]["pace"][-1][1] == 180
    assert outcomes["diverges"] == ["diverged"]
    assert json.loads((folders["diverges"] / "result.json").read_text())["score"] is None
    assert [k for k, v in folders.items() if (v / "work.earlier").exists()] == ["empties"]
