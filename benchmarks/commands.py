"""Every command, and `rlgrid.load`, on a finished study of 10 runs and on one of 5,000.

Each has sweeps, parents, two evaluations, an extra metric, a preset, and code of its own.
"""

import argparse
import shlex
import shutil
import sys

from copies import finish
from measuring import SNAKEMAKE, measure, study_of, table

from harness import StudyFolder  # isort: skip (measuring finds tests/)

CODE = {
    "train.py": "from agents import learn\n\nlearn.train()\n",
    "play.py": "import sys\n\nopen(sys.argv[1], 'w').write('{\"returns\": [1, 2]}')\n",
    "agents/__init__.py": "",
    "agents/learn.py": """
import json

def train():
    rows = ({"step": n, "return": n % 7, "loss": 1 / n} for n in range(1, 201))
    open("metrics.jsonl", "w").writelines(json.dumps(row) + "\\n" for row in rows)
    open("model.zip", "w").write("weights")
""",
}
TRAINER = {
    "command": "python {root}/train.py {env} {algo} {seed} {steps} {params}",
    "parent_args": "--from {parent}",
    "evaluate": "python {root}/play.py {output} {run_json} {model_dir} {first_seed} {episodes}",
    "metrics": {"also": ["loss"]},
}
RUN, OTHER = "E0/plain/0", "E0/taught/0"
# Those that change nothing come first. `stop` and `retry` find nothing to do.
COMMANDS = [
    *("--help", "schema", "status", "status --all", "status --json", f"show {RUN}", f"logs {RUN}"),
    *(f"commands {RUN}", "commands", "diff", f"diff {RUN} {OTHER}", "best", "ls", "gc", "keep"),
    *("stop", f"retry {RUN}", f"debug {RUN} --fresh", "doctor", "refresh", "init ../new"),
    *("archive a.zip", "archive --anonymous a.zip", f"reproduce {RUN}"),
    f"reset {RUN}",
]
REFUSED = ("best", f"retry {RUN}")  # nothing is tuned, and nothing has failed
FRAMES = ["", ".runs()", ".curves()", ".curves('loss')", ".summary()", ".metrics()"]


def shape(envs: int, rates: int, seeds: int) -> dict[str, object]:
    """It has envs × seeds × (4 × rates + 2) runs, and a parent for each seed."""
    sweep = {"lr": [n / 1000 for n in range(1, rates + 1)], "net.width": [32, 64, 128, 256]}
    return {
        "envs": [f"E{n}" for n in range(envs)],
        "seeds": seeds,
        "steps": 200,
        "params": {"gamma": 0.99, "net": {"depth": 2}},
        "models": {"plain": {}, "swept": {"sweep": sweep}, "taught": {"init_from": {"env": "P"}}},
        "trainers": {"toy": TRAINER},
        "evaluations": {"heldout": {"episodes": 2}, "windy": {"episodes": 2, "env": "Windy{env}"}},
        "presets": {"quick": {"seeds": 1}},
    }


def prepare(study: StudyFolder) -> None:
    (study.root / "agents").mkdir()
    for name, text in CODE.items():
        (study.root / name).write_text(text)
    finish(study, ["envs=E0", "models=plain", "seeds=1"], with_logs=True)


def seconds(study: StudyFolder) -> dict[str, float]:
    commands = {"snakemake, with the report to build": [SNAKEMAKE], "snakemake": [SNAKEMAKE]}
    commands["snakemake -n, with as many runs to come"] = [SNAKEMAKE, "-n", "--config", "version=2"]
    for call in FRAMES:
        program = f"import rlgrid; rlgrid.load(){call}"
        commands[f"rlgrid.load(){call}"] = [sys.executable, "-c", program]
    for words in COMMANDS:
        refused = ["sh", "-c", '! "$0" "$@"'] * (words in REFUSED)
        commands[f"rlgrid {words}"] = [*refused, SNAKEMAKE.with_name("rlgrid"), *shlex.split(words)]
    costs = {name: measure(*command, cwd=study.root).cpu for name, command in commands.items()}
    colleague = study.root.with_name("new")  # which `init` has made
    for name in [*CODE, "config.yaml"]:
        (colleague / name).parent.mkdir(exist_ok=True)
        shutil.copy(study.root / name, colleague / name)
    for name in ("rlgrid merge", "rlgrid merge, again"):
        costs[name] = measure(SNAKEMAKE.with_name("rlgrid"), "merge", study.root, cwd=colleague).cpu
    return costs


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    columns = []
    for settings in (shape(envs=1, rates=2, seeds=1), shape(envs=10, rates=12, seeds=10)):
        with study_of(**settings) as study:
            prepare(study)
            columns.append(seconds(study))
    small, large = columns
    rows = [[f"`{name}`", small[name], large[name]] for name in small]
    table("CPU seconds", ["Command", "10 runs", "5,000 runs"], rows)
