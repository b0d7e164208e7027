"""Which runs are wanted after an edit, what `keep` accepts, and what `gc` leaves."""

import json
import re
import shutil
import signal
import subprocess
import venv

import pytest
from projects import write

import rlgrid
from harness import wait_until

TRAIN = """
import json, os, sys, time
BONUS, BEST = 100, 1
algo, seed, steps, x = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[-1])
if os.environ.get("PAUSE"):
    os.mkdir(os.environ["PAUSE"] + str(os.getpid()))
    time.sleep(100)
if os.environ.get("BREAK") and seed < 10_000:
    sys.exit("out of memory")
done = int(open("checkpoint").read()) if os.path.exists("checkpoint") else 0
with open("metrics.jsonl", "a") as log:
    for step in range(done + 1, steps + 1):
        print(json.dumps({"step": step, "return": BONUS + seed % 3 - abs(x - BEST)}), file=log)
open("checkpoint", "w").write(str(steps))
"""
TRAINER = {
    "command": "python {root}/train.py {algo} {seed} {steps} {params.x}",
    "resume": "continue",
}
TUNED = {"m": {"tune": {"space": {"x": [1, 2, 3]}, "budget": 3}}}


@pytest.fixture
def lab(study):
    (study.root / "train.py").write_text(TRAIN)
    return study


def configure(lab, file="config.yaml", trainer=None, **settings):
    trainers = {"toy": TRAINER | (trainer or {})}
    lab.write(file, **{"trainers": trainers, "params": {"x": 1}} | settings)


def edit(lab, old, new, name="train.py"):
    (lab.root / name).write_text((lab.root / name).read_text().replace(old, new))


def outdated(lab, *arguments):
    return [run["outdated"] for run in lab.status(*arguments) if run["trial"] is None]


def remove_trials(lab):
    for folder in lab.root.glob("results/runs/*/*/10???-*"):
        shutil.rmtree(folder)


def git(lab, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *who, *words], cwd=lab.root, check=True, capture_output=True)


@pytest.mark.parametrize("flags", [[], ["--rerun-incomplete"]])
@pytest.mark.parametrize(
    "settings", [{"models": ["a", "b"], "seeds": {"min": 3, "max": 5}}, {"models": TUNED}]
)
def test_runs_that_are_asked_for_late_are_of_the_new_code_too(lab, settings, flags):
    configure(lab, **settings)
    lab.snakemake()
    count = len(lab.scores())
    edit(lab, "100, 1", "200, 1")
    driver = lab.start(PAUSE=str(lab.scratch / "began"))
    wait_until(lambda: any(lab.scratch.glob("began*")))
    driver.signal_group(signal.SIGINT)
    driver.finish(code=1)
    lab.snakemake(*flags)
    assert (len(lab.scores()), min(lab.scores())) == (count, 200)
    assert not any(run["outdated"] for run in lab.status())


def test_keep_holds_for_the_runs_that_it_names_and_can_be_undone(lab):
    configure(lab, models=["ppo", "dqn"])
    lab.snakemake()
    edit(lab, "100, 1", "200, 1")
    assert "Kept A ppo seed 0" in lab.rlgrid("keep", "ppo")
    assert outdated(lab) == [False, True]
    edit(lab, "200, 1", "200, 1  # a comment")
    assert outdated(lab) == [False, True]

    shutil.copytree(lab.root / "results", before := lab.scratch / "before")
    lab.rlgrid("keep", "--undo")
    shutil.copytree(before, lab.root / "results", dirs_exist_ok=True)
    assert outdated(lab) == [True, True]

    lab.rlgrid("keep", "--config", "models=ppo")
    lab.snakemake()
    assert lab.scores() == [100, 200]


def test_another_copys_results_overwrite_no_decision(lab):
    configure(lab, models=TUNED)
    shutil.copytree(lab.root, other := lab.scratch / "other")
    lab.snakemake()
    edit(lab, "import json", "import math, json")
    lab.rlgrid("keep")
    lab.snakemake("--directory", other, "--snakefile", other / "Snakefile")
    decisions = [
        [
            f
            for tree in ("tuning", "calls", "code/kept")
            for f in (root / "results" / tree).rglob("*.json")
        ]
        for root in (lab.root, other)
    ]
    ours, theirs = ({file.name for file in own} for own in decisions)
    assert (len(ours), len(theirs), ours & theirs) == (3, 2, set())
    shutil.copytree(other / "results", lab.root / "results", dirs_exist_ok=True)
    assert "Nothing to train" in lab.snakemake()


def test_a_search_stands_without_its_trials_through_extensions_and_a_keep(lab):
    for steps in (10, 20, 40):
        configure(
            lab, models=TUNED, steps=steps, **{"extend_from": steps // 2} if steps > 10 else {}
        )
        lab.snakemake("--until", "train")
    remove_trials(lab)
    edit(lab, "import json", "import math, json")
    assert all(outdated(lab))
    lab.rlgrid("keep")
    assert "Nothing to train" in lab.snakemake()


def test_an_outdated_evaluation_is_said_to_be(lab):
    play = 'import json, sys; json.dump({"returns": [111]}, open(sys.argv[1], "w"))'
    write(lab.root, {"play.py": play})
    trainer = {"evaluate": "python {root}/play.py {output} {first_seed} {episodes} {model_dir}"}
    configure(
        lab, trainer=trainer | {"files": "checkpoint"}, evaluations={"heldout": {"episodes": 1}}
    )
    lab.snakemake()
    edit(lab, "111", "222", "play.py")
    sentence = "play.py has changed since 1 evaluation began"
    assert sentence in lab.snakemake("report")
    assert sentence in (lab.root / "results/reports/toy/index.html").read_text()
    assert sentence in lab.rlgrid("status")
    assert "[222]" in lab.rlgrid("diff")
    with pytest.warns(UserWarning, match=sentence):
        rlgrid.load(lab.root)
    assert "Nothing to train" in lab.snakemake()
    assert lab.table()[0]["heldout"] == "222.0"


def test_a_call_says_first_that_an_imported_package_has_another_version(lab):
    venv.create(lab.root / ".venv", symlinks=True)
    site = next(lab.root.glob(".venv/lib/*/site-packages"))
    write(
        site,
        {"maze.py": "", "Mazes-1.2.dist-info/RECORD": "maze.py,,", "idle-1.dist-info/RECORD": ""},
    )
    edit(lab, "import json", "import maze, json")
    trainer = {"command": "{root}/.venv/bin/" + TRAINER["command"]}
    configure(lab, trainer=trainer, models="ppo")
    lab.snakemake()
    (site / "Mazes-1.2.dist-info").rename(site / "mazes-1.3.dist-info")
    (site / "idle-1.dist-info").rename(site / "idle-2.dist-info")
    configure(lab, trainer=trainer, models=["ppo", "dqn"])
    said = lab.snakemake()
    assert "mazes 1.3 (they had 1.2)." in said.partition("[")[0]
    page = (lab.root / "results/reports/toy/index.html").read_text()
    assert "mazes: 1.2 in 1 run of ppo; 1.3 in 1 run of dqn" in page
    assert "idle:" not in page


def test_gc_spares_the_old_winner_until_the_new_one_has_finished(lab):
    configure(lab, models=TUNED)
    lab.snakemake()
    (old,) = lab.root.glob("results/runs/A/m/0-*")
    edit(lab, "100, 1", "100, 3")
    lab.snakemake("--retries", "0", code=1, BREAK="1")
    lab.rlgrid("gc", "--yes")
    assert (old / "result.json").exists()
    lab.snakemake()
    lab.rlgrid("gc", "--yes")
    assert not old.exists()


def test_gc_spares_a_named_call_and_other_branches(lab):
    configure(lab)
    lab.commit(".")
    first = subprocess.check_output(["git", "branch", "--show-current"], cwd=lab.root, text=True)
    git(lab, "switch", "-c", "idea")
    configure(lab, envs="edited")
    configure(lab, "ablation.yaml", name="ablation", envs="added")
    lab.commit(".")
    lab.snakemake()
    lab.snakemake("--configfile", "ablation.yaml")
    git(lab, "switch", first.strip())
    lab.snakemake("--config", "name=paper", "envs=A", "seeds=[5]")
    lab.snakemake("--config", "seeds=[6]")

    def left(*ignored):
        lab.rlgrid("gc", "--yes", *ignored)
        return [re.sub(r".*/runs/|-.*", "", str(folder)) for folder in lab.folders()]

    assert left() == ["A/m/5", "added/m/0", "edited/m/0"]
    assert (lab.root / "results/reports/paper/index.html").exists()
    git(lab, "branch", "-D", "idea")
    assert left() == ["A/m/5", "added/m/0"]
    assert left("--ignore", "ablation.yaml", "paper") == []


def test_gc_spares_the_old_runs_of_a_named_call_until_its_new_ones_have_finished(lab):
    configure(lab)
    named = "--retries", "0", "--config", "name=long", "steps=20"
    lab.snakemake(*named)
    (old,) = lab.folders()
    edit(lab, "100, 1", "200, 1")
    lab.snakemake(*named, code=1, BREAK="1")
    lab.snakemake()
    lab.rlgrid("gc", "--yes")
    assert (old / "result.json").exists()


def test_a_file_that_a_program_writes_unseen_does_not_train_runs_in_every_call(lab):
    write(
        lab.root, {"run.sh": 'date +%N | dd of="$1/last.dat"; shift; python "$@"', "last.dat": ""}
    )
    command = "sh {root}/run.sh {root} " + TRAINER["command"].removeprefix("python ")
    configure(lab, trainer={"command": command})
    lab.snakemake("--until", "train")
    lab.snakemake("--until", "train")
    assert '`code: ["!last.dat"]`' in lab.snakemake(code=1)
    configure(lab, trainer={"command": command, "code": ["!last.dat"]})
    assert "Nothing to train" in lab.snakemake()


def test_until_train_goes_on_after_a_parent(lab):
    configure(lab, trainer={"parent_args": "{parent} 1"}, init_from={"env": "B"})
    lab.snakemake("--until", "train")
    assert lab.states() == ["finished"] * 2
    assert not (lab.root / "results/reports").exists()


def test_the_card_checks_out_a_study_file_that_came_after_its_runs(lab):
    configure(lab, trainer={"files": "checkpoint"})
    lab.commit(".")
    lab.snakemake()
    write(lab.root, {"final.yaml": "extends: config.yaml"})
    lab.commit(".")
    lab.snakemake("publish_all", "--configfile", "final.yaml")
    card = next(lab.root.glob("results/publish/final/*/README.md")).read_text()
    *checkouts, call = re.search(r"```sh\n(git .*?)\n```", card, re.S)[1].splitlines()
    for line in checkouts:
        git(lab, *line.split()[1:])
    assert "Nothing to train" in lab.snakemake(*call.replace("'", "").split()[1:])


RECORDS_ITS_FOLDER = """
import gzip, os, pickle
save, load = {
    "text": (str.encode, bytes.decode),
    "binary": (lambda text: pickle.dumps(text) + bytes(1), pickle.loads),
    "compressed": (lambda text: gzip.compress(9 * text.encode()), lambda b: gzip.decompress(b).decode()[: len(gzip.decompress(b)) // 9]),
}[os.environ["KIND"]]
if not os.path.exists("state"):
    open("state", "wb").write(save(os.getcwd()))
open(load(open("state", "rb").read()) + "/model", "w").write("good")
"""  # noqa: E501


@pytest.mark.parametrize("kind", ["text", "binary", "compressed"])
def test_debug_never_changes_a_run_whose_checkpoint_records_its_folder(lab, kind):
    write(lab.root, {"train.py": RECORDS_ITS_FOLDER + TRAIN})
    configure(lab, trainer={"environ": {"KIND": kind}})
    lab.snakemake("--until", "train")
    edit(lab, "good", "junk")
    lab.start("debug", "A/m/0", program="rlgrid").process.wait()
    assert (lab.folders()[0] / "work/model").read_text() == "good"
    copy = next(lab.root.glob("results/debug/*/*/*/work/model"))
    assert copy.read_text() == ("good" if kind == "compressed" else "junk")
    assert json.loads((lab.folders()[0] / "result.json").read_text())["score"] == 100
