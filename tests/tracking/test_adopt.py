"""`rlgrid adopt`, through the real client."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback_wandb import KEY
from tracking_harness import HERE, inside, only_folder, server_fixture, start_job, the_run  # noqa: F401

from rlgrid import UserError
from rlgrid.adopt.programs import as_literal, script_of
from rlgrid.cli import parser
from rlgrid.runs.command import fill
from rlgrid.study import load_study

ADOPTED = ("--configfile", "adopted.yaml")
NOTE = """it's {seed} $(touch x) "{{a}}"\n; {params}"""


def add(server, id, state, env="CartPole-v1", seed=1, returns=(1, 2), config=None, **more):
    rows = [{"global_step": 10 * (i + 1), "eval/mean": value} for i, value in enumerate(returns)]
    config = {"env": env, "algo": "ppo", "seed": seed, **(config or {})}
    return server.add(id, rows, state=state, config=config, **more)


def adopt(study, *arguments):
    options = parser.build_parser().parse_args(["adopt", *arguments])
    with inside(study):
        options.command(options)


def adopted(study):
    runs = load_study(study.root / "adopted.yaml").runs
    return {run.trainer["environ"]["WANDB_RUN_ID"]: run for run in runs}


def test_a_crashed_run_from_elsewhere_finishes_under_its_id(study, server):
    elsewhere = study.scratch / "elsewhere"
    elsewhere.mkdir()
    script = shutil.copy(HERE / "wandb_script.py", elsewhere)
    arguments = ["--seed", "3", "--crash_at", "60", "--note", NOTE]
    outside = {"WANDB_PROJECT": "toy", "WANDB_DIR": str(elsewhere)}
    study.start(script, *arguments, program="python", **outside).finish(code=1)
    run = the_run(server)
    run.state = "crashed"
    run.files["wandb_script.py"] = (HERE / "wandb_script.py").read_bytes()

    study.rlgrid("adopt", "team/toy", "--script-url", f"{server.url}/storage/{run.id}")
    assert run.state == "crashed" and not study.folders()
    (study.root / "adopted-scripts/go").touch()
    shutil.copy(study.root / "adopted.yaml", study.root / "config.yaml")
    start_job(study).finish()

    assert the_run(server) is run and run.state == "finished"
    assert run.column("global_step") == [10, 20, 30, 40, 50, *range(40, 101, 10)]
    (folder,) = study.folders()
    assert json.loads((folder / "work/argv.json").read_text()) == arguments
    (planned,) = adopted(study).values()
    assert (planned.env, planned.model, planned.seed) == ("ALE/Pong-v5", "ppo", 3)
    curve = only_folder(study).curve_csv.read_text().split()[1:]
    assert curve == [f"{step},{step + 0.5 * (step > 30)}" for step in range(10, 101, 10)]


def test_finished_runs_are_reported_and_published_without_training(study, server):
    files = {"media/clip.zip": b"no model", "output.log": b"private"}
    for seed in (1, 2):
        own = {"saved/model [1].zip": f"weights {seed}".encode()}
        add(server, f"r{seed}", "finished", seed=seed, returns=(1, 5 * seed), files=files | own)
    before = repr(server.runs)
    adopt(study, "team/toy", "--state", "finished")
    study.snakemake("publish_all", *ADOPTED)

    assert study.scores("adopted") == [5, 10]
    (repository,) = (study.root / "results/publish/adopted").glob("[!.]*/")
    assert (repository / "saved/model [1].zip").read_bytes() == b"weights 2"
    assert not list(study.root.rglob("clip.zip")) and not list(study.root.rglob("output.log"))
    assert f"{server.url}/team/toy/runs/r2" in (repository / "README.md").read_text()
    assert repr(server.runs) == before


def test_a_ragged_project_of_several_pages_becomes_exactly_its_runs(study, server, capsys):
    program = {"program": "/home/me/rl/train.py", "code_path": "rl/train.py", "args": []}
    for number in range(60):
        add(server, f"alive{number}", "running", tags=["v1"], metadata=program)
    cases = {
        "plain": {},
        "again": {},
        "pattern": {"env": "Cart*", "seed": 7},
        "suite": {"env": "mujoco", "seed": None},
        "tuned": {"seed": 2, "config": {"lr": 0.1}},
        "retuned": {"seed": 3, "config": {"lr": 0.2}},
    }
    for id, case in cases.items():
        add(server, id, "crashed", tags=["v1", "other"], metadata=program, **case)
    add(server, "untagged", "crashed", metadata=program)
    add(server, "mute", "crashed", tags=["v1"])
    words = ["--hub-token", "hunter2", "db.password=hunter2", "--note", KEY, "--max-tokens", "9"]
    add(
        server,
        "keyed",
        "crashed",
        seed=9,
        tags=["v1"],
        metadata={"program": "-m rl", "args": words},
    )

    adopt(study, "team/toy", "--tags", "v1")
    output = " ".join(capsys.readouterr().out.split())
    runs = adopted(study)
    assert {id: (run.env, run.model, run.seed) for id, run in runs.items()} == {
        "plain": ("CartPole-v1", "ppo", 1),
        "again": ("CartPole-v1", "ppo-2", 1),
        "pattern": ("Cart*", "ppo", 7),
        "suite": ("mujoco-env", "ppo", 0),
        "tuned": ("CartPole-v1", "ppo lr=0.1", 2),
        "retuned": ("CartPole-v1", "ppo lr=0.2", 3),
        "keyed": ("CartPole-v1", "ppo", 9),
    }
    assert runs["plain"].trainer["command"] == ["python", "{root}/rl/train.py"]
    assert runs["plain"].trainer["environ"]["WANDB_RESUME"] == "must"
    assert " ".join(runs["keyed"].trainer["command"]) == (
        "python -m rl --hub-token HIDDEN db.password=HIDDEN --note HIDDEN --max-tokens 9"
    )
    for note in ("their program: mute.", "differ in lr", "rl/train.py is not in this folder"):
        assert note in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toy"], "Expected ENTITY/PROJECT"),
        (["team/toy", "--output", "config.yaml"], "config.yaml exists"),
        (["team/missing"], "Could not find project"),
        (["team/toy"], "has no crashed run"),
        (["team/toy", "--state", "finished", "--return", "eval/man"], "Did you mean 'eval/mean'"),
    ],
)
def test_mistakes_write_nothing(study, server, arguments, message):
    add(server, "r", "finished")
    before = {path: path.read_bytes() for path in study.root.glob("*.yaml")}
    with pytest.raises(UserError, match=message):
        adopt(study, *arguments)
    assert {path: path.read_bytes() for path in study.root.glob("*.yaml")} == before


@pytest.mark.parametrize("path", ["../../.bashrc", "/etc/profile", "..\\up.py"])
def test_a_recorded_path_cannot_lead_out_of_the_folder(path):
    assert script_of({"program": "/home/me/train.py", "codePath": path}) == "train.py"


@given(st.text(alphabet="{}a.-", max_size=12))
def test_any_argument_stays_the_text_that_it_was(text):
    assert fill(as_literal(text), {}) == text
