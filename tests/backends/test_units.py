"""The seeds that share a process are started as one, on every backend."""

import shutil

from harness import REPOSITORY

COMMAND = "python -S {root}/seeds_trainer.py --seeds {seeds} --out {work_dirs} --steps {steps}"


def write(study, most, **settings):
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    command = [*COMMAND.split(), "--root", str(study.root), "{params}"]
    trainer = {"command": command, "resume": "continue", "seeds_per_process": most}
    study.write(trainers={"toy": trainer}, **settings)


def processes(study):
    return sorted(sorted(start["seeds"]) for start in study.events("start"))


def test_a_cells_seeds_are_gathered_from_beyond_the_window_and_one_fails_alone(study):
    models = {f"m{n}": {"params": {"bonus": n}} for n in range(3)}
    models["m0"]["params"]["silent"] = 1
    write(study, most=18, seeds=36, models=models)
    study.snakemake("--cores", "2", "--retries", "0", code=1)

    assert processes(study) == 3 * [list(range(18))] + 3 * [list(range(18, 36))]
    assert study.states().count("finished") == 107
