import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from harness import REPOSITORY
from rlgrid import UserError
from rlgrid.cli import scaffold
from rlgrid.runs.run import folder_name
from rlgrid.study import load_study
from rlgrid.study.command_line import check_command_line

BASE = "envs: [A, B]\nmodels: [ppo, dqn]\nsteps: 100\n"
ONE = "envs: A\nmodels: ppo\nsteps: 100\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_text(text, *assignments):
        Path("config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(Path("config.yaml"), assignments)

    return load_text


def test_the_hash_never_changes(load):
    """Each of these names runs that users have stored. A change would retrain them all."""
    plain = "envs: CartPole-v1\nmodels: ppo\nsteps: 5e4\n"
    full = """
        envs: ALE/Pong-v5
        models: {wide: {algo: ppo, params: {lr: 1e-4, net: {sizes: [64, 64.0]}, on: true, é: null}}}
        seeds: [7]
        resources: {nodes: 2}
        init_from: {env: B, steps: 10}
        trainer: mine
        trainers:
          mine:
            roles:
              learner: {command: "python {root}/t.py {params} {parent}", gpus: 1}
              actor: {command: [act, "{rank}"], count: 4, service: true}
            param_style: "{key}={value}"
            bool_style: flag
            value_style: python
            params_flag: --set
            environ: {A: "{gpu}"}
            cwd: "{root}"
            version: 2
    """
    assert load(plain).runs[0].id == "CartPole-v1/ppo/0-3b179cc24b23"
    assert [run.id for run in load(full).all_runs] == [
        "B/wide/7-321f07d8a883",
        "ALE_Pong-v5~d3b6e4aa/wide/7-5e900e010dda",
    ]


def test_only_what_decides_the_outcome_is_hashed(load):
    def hashed(text="", trainer=""):
        spec = f"trainers: {{t: {{command: 'run {{params}}', {trainer}}}}}\ntrainer: t\n"
        return load(ONE + spec + text).runs[0].hash

    same = [
        "name: other",
        "resources: {mem: 8GB, threads: 4, gpus: 1}",
        "tags: x",
        "min_progress: 0",
    ]
    assert {hashed(text) for text in same} == {hashed()}
    assert hashed(trainer="metrics: {return: r}, resume: continue, python: /bin/x") == hashed()
    changed = [hashed(text) for text in ("params: {a: 1}", "seeds: [1]", "resources: {nodes: 2}")]
    changed += [hashed(trainer=key) for key in ("version: 2", "environ: {A: b}", "cwd: /x")]
    assert len({hashed(), *changed}) == 7


@pytest.mark.parametrize(
    "text",
    [
        "envs: A\nmodels: ppo\nsteps: '5e7'\nparams: {lr: 1e-4, size: 1e6, gamma: 1.0}",
        "envs: [A]\nmodels: {ppo: }\nsteps: 50_000_000\n"
        "params: {size: 1_000_000, lr: 1.0E-4, gamma: 1}",
        "\ufeffenvs:\r\n- A\r\nmodels: [ppo]\r\nsteps: 50000000.0\r\ntags:\r\n"
        "params:\r\n  lr: .0001  # small\r\n  size: 1e+6\r\n  gamma: 1\r\n",
        "envs: A\nmodels: ppo\nsteps: 5e7\nparams: {lr: 1e-4, size: 1e6, gamma: 1}".encode(
            "utf-16"
        ),
    ],
)
def test_spellings_of_one_run(load, text):
    (run,) = load(text).runs
    clean = (
        "envs: [A]\nmodels: [ppo]\nsteps: 50000000\nparams: {lr: 0.0001, size: 1000000, gamma: 1}"
    )
    assert run.id == load(clean).runs[0].id
    assert (str(run.steps), str(run.params["size"]), run.params["lr"]) == (
        "50000000",
        "1000000",
        1e-4,
    )


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5 min", 300), ("1h30m", 5400), ("2d", 172800), ("1-12:00:00", 129600)],
)
def test_durations(load, text, seconds):
    assert load(ONE + f"resources: {{runtime: {text}}}").runs[0].resources["runtime"] == seconds


def test_later_layers_win_and_mappings_merge(load):
    study = load(
        """
        envs: [mine, C]
        suites: {mine: {envs: [A, B], params: {suite: 1, model: 0, late: 0}}}
        params: {top: 1, suite: 0, net: {width: 8, depth: 2}, list: [1, 2]}
        models: {m: {algo: ppo, params: {model: 1, override: 0, net: {width: 16}, list: [3]}}}
        overrides:
          - {when: {env: "[AB]"}, params: {override: 0.5, preset: 0}}
          - {when: {env: mine, model: m}, params: {override: 1}}
        presets: {p: {params: {preset: 1, late: 0}, steps: 7}}
        use: p
        steps: 100
        """,
        "params={late: 1}",
    )
    layers = dict.fromkeys(["top", "suite", "model", "override", "preset", "late"], 1)
    assert study.runs[0].params == layers | {"net": {"width": 16, "depth": 2}, "list": [3]}
    assert (study.runs[0].algo, study.runs[0].steps, study.runs[2].params["suite"]) == ("ppo", 7, 0)


def test_sweeps_are_axes_until_a_later_layer_sets_them(load):
    text = ONE + "params: {lr: 5, net: {depth: 2}}\nsweep: {lr: [1e-4, 1e-3], net.width: [8, 16]}"
    runs = load(text).runs
    assert [run.label for run in runs[1:3]] == [
        "ppo[lr=0.0001,net.width=16]",
        "ppo[lr=0.001,net.width=8]",
    ]
    assert runs[1].params == {"lr": 1e-4, "net": {"depth": 2, "width": 16}}
    narrowed = load(text, "params={lr: 1e-3}").runs
    assert [run.label for run in narrowed] == ["ppo[net.width=8]", "ppo[net.width=16]"]
    assert [run.id for run in narrowed] == [run.id for run in runs[2:]]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("[{min: -1, max: 1}]", [{"min": -1, "max": 1}]),
        ("[{linear: [1, 0]}, 1]", [{"linear": [1, 0]}, 1]),
        ("{linear: [1, 0]}", [{"linear": [1, 0]}]),
        ("['64,64', relu(x), null]", ["64,64", "relu(x)", None]),
        ("Hopper-v4", ["Hopper-v4"]),
    ],
)
def test_values_that_only_resemble_a_range_are_swept(load, axis, values):
    assert [run.params["x"] for run in load(ONE + f"sweep:\n  x: {axis}").runs] == values


@pytest.mark.parametrize("name", ["config.yaml", "examples/simbav2.yaml"])
def test_line_ends_make_no_difference(load, name):
    text = (REPOSITORY / name).read_text()
    assert load(text.replace("\n", "\r")).source == load(text).source


def test_runs_come_seed_by_seed_without_the_skipped(load):
    overrides = """overrides:
      - {when: {env: B, model: dqn}, skip: true}
      - {when: {env: A, seed: 9}, skip: true}"""
    runs = load(BASE + "seeds: [4, 9]\n" + overrides).runs
    assert [str(run) for run in runs] == [
        "A ppo seed 4",
        "A dqn seed 4",
        "B ppo seed 4",
        "B ppo seed 9",
    ]


def test_the_command_line_selects_and_goes_to_a_scratch_report(load):
    text = BASE + "name: real\nseeds: 5\noverrides: {when: {env: A}, steps: 7}"
    trial = load(text, "envs=B", "models=[d*]", "seeds=1", "steps=1e3")
    assert [(str(run), run.steps) for run in trial.runs] == [("B dqn seed 0", 1000)]
    names = [study.output_name for study in (load(text), trial, load(text, "name=x", "seeds=1"))]
    assert names == ["real", "real-scratch", "x"]


MINE = ONE + "trainer: t\ntrainers:\n  t: "


def aliases(first, each, levels=30):
    """Params in which `each` refers to the one before it as `*@`."""
    lines = (f"  p{n}: &p{n} {each.replace('@', f'p{n - 1}')}\n" for n in range(1, levels))
    return f"{ONE}params:\n  p0: &p0 {first}\n{''.join(lines)}"


RANGES = [
    *("{min: 1, max: 5}", "{values: [1, 2]}", "{distribution: normal}", "{log: [1e-5, 1e-2]}"),
    *("{width: [8, 16]}", "range(1,5)", "tag(log, interval(0,1))", "uniform(0, 1)", "1,2,3"),
    *("relu, tanh", "1..5", "1:5", "1e-5 - 1e-2", "[range(1,5)]", "[1, ..., 5]", "[1..5]"),
]
MISTAKES = [
    *((ONE + f"sweep:\n  x: {axis}", ":5: sweep.x: a sweep takes a list") for axis in RANGES),
    (ONE + "sweep: {act: relu,tanh}", "sweep.tanh: it has no values"),
    (ONE + "presets: {p: {sweep: {x: {min: 1}}}}", "presets.p.sweep.x: a sweep takes a list"),
    (MINE + "{command: 'x {params}'}\nsweep: {x: {linear: [0, 1]}}", "a sweep takes a list"),
    (aliases("[1]", "[*@, *@]"), "limit of 250,000 keys and values"),
    (aliases("{a: 1}", "{<<: [*@, *@]}", 20), "limit of 250,000 keys and values"),
    (aliases("x" * 10_000, "[*@, *@]", 12), "limit of 4,194,304 characters"),
    (aliases("[1]", "[*@]", 60), "config.yaml:52: with any aliases written out, it passes"),
    (ONE + "params: {a: " + "[" * 100 + "}", "limit of 50 levels"),
    (ONE + "sweep: {" + "a." * 100 + "a: [1]}", "limit of 50 levels"),
    (ONE + "#" * 5 * 2**20, "config.yaml: it passes the limit of 4 MB"),
    (ONE + "seeds: " + "9" * 5000, "config.yaml: a value cannot be read"),
    ((BASE + "# why\n\nsedes: 3").replace("\n", "\r"), "config.yaml:6: sedes: unknown key"),
    (MINE + "{command: 'x {checkpoint}'}", "a first attempt has no {checkpoint}"),
    (MINE + "{command: x, resume: continue, resume_args: '{checkpoint}'}", "needs the glob"),
    (
        MINE + "{command: x, resume: continue, resume_args: '{checkpoint}', checkpoint: ../a}",
        "trainers.t.checkpoint: expected a glob inside work/",
    ),
    (BASE + "sedes: 3", "config.yaml:4: sedes: unknown key. Did you mean 'seeds'?"),
    (
        BASE + "resources:\n  gpu: 1",
        "config.yaml:5: resources.gpu: unknown key. Did you mean 'gpus'?",
    ),
    (
        "envs: A\nmodels:\n  ppo: {step: 1}",
        ":3: models.ppo.step: unknown key. Did you mean 'steps'?",
    ),
    (BASE + "steps: 5", "config.yaml:4: steps: duplicate key; it is also on line 3"),
    (BASE + "seeds: [1, 2, 1]", "config.yaml:4: seeds: 1 is listed 2 times"),
    (BASE + "seeds: 0", "for the seed 0 alone, write [0]"),
    ("name:\u00a0x\n" + BASE, "It has no-break spaces"),
    (BASE + "seeds: []", "seeds: it is empty"),
    ("envs: []\nmodels: ppo", "config.yaml:1: envs: it is empty"),
    ("envs: A", "config.yaml: models: this key is required"),
    ("", "config.yaml: expected `key: value` lines"),
    ("envs: [007]\nmodels: m", "envs[0]: YAML reads this as the value 7; put quotes around"),
    (ONE.replace("100", "100k"), "steps: expected a whole number"),
    ("envs: A\nmodels: ppo", "steps: trainer 'sb3' needs it, but ppo on A has none"),
    (BASE + "resources: {mem: 8}", "resources.mem: expected a size with its unit"),
    (BASE + "checkpoint_every: 5", "checkpoint_every: expected a time with its unit"),
    (BASE + "params: {lr:1e-4}", "write it as `lr: 1e-4`"),
    (BASE + "params:\n\tlr: 1", "config.yaml:5: a tab"),
    (
        BASE + "use: debgu\npresets: {debug: {}}",
        "use: unknown preset 'debgu'. Did you mean 'debug'?",
    ),
    (BASE + "trainer: sb2", "trainer: unknown trainer 'sb2'. Did you mean 'sb3'?"),
    (BASE + "overrides: [{when: {model: pp0}, steps: 1}]", "when.model: 'pp0' matches no model"),
    (
        BASE + "overrides: [{when: {env: 'C*'}, steps: 1}]",
        ":4: overrides[0].when.env: 'C*' matches no",
    ),
    (BASE + "overrides: [{when: {}, skip: true}]", "every run is skipped"),
    (
        "envs: A\nsteps: 1\nmodels: {ppo: , b: {algo: ppo}}",
        "models.b: ppo and b are the same run on A",
    ),
    (ONE + "sweep: {lr: [1e-4, 0.0001]}", "sweep: ppo[lr=0.0001] and ppo[lr=0.0001] are the same"),
    (BASE + "seeds: 1e12", "more than the limit of 200,000 runs"),
    (BASE + "seeds: 60_000", "the grid has 240,000 runs; the limit is 200,000"),
    (ONE + "sweep:\n" + "".join(f"  k{i}: [1, 2]\n" for i in range(40)), "1,099,511,627,776 runs"),
    (
        MINE + "{command: 'x {sed}'}",
        ":6: trainers.t.command: unknown placeholder {sed}. Did you mean 'seed'?",
    ),
    (MINE + "{command: x}\nsweep: {lr: [1, 2]}", "the param 'lr' of ppo[lr=1] on A never reaches"),
    (MINE + "{command: 'x {params.lr}'}", "ppo on A has no {params.lr}"),
    (MINE + "{command: x}\ninit_from: {env: B}", "`init_from` of ppo on A never reaches"),
    (MINE + "{command: x 'y}", "No closing quotation"),
    (MINE + "{}", "needs either `command` or `roles`"),
    (MINE + "{roles: {a: {command: x, service: true}}}", "every process is a service"),
    (MINE + "{roles: {a: {command: x, count: 3, gpus: 0.5}}}\nresources: {gpus: 1}", "need 2 GPUs"),
    (ONE + "init_from: &again {env: B, init_from: *again}", "a cycle"),
    (ONE + "init_from: {path: 'old/{seed}'}", "old/0 is missing or empty"),
    (b"envs: \xe9\nmodels: m", "Save it as UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_mistakes_name_the_place_and_the_cause(load, text, message):
    with pytest.raises(UserError) as caught:
        load(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("sedes=1", "--config: sedes: unknown key. Did you mean 'seeds'?"),
        (
            "models=pop",
            "--config: models: 'pop' matches no model of the study. Did you mean 'ppo'?",
        ),
        ("envs=A,B", "A list is written [A,B]."),
        ("use=debug", "--config: use: unknown preset 'debug'"),
        ("params=&a [*a]", "--config params:1: a cycle"),
        ("params=" + "[" * 100, "limit of 50 levels"),
        ("sweep={x: {min: 1, max: 2}}", "--config: sweep.x: a sweep takes a list"),
        ("steps=many", "--config: steps: expected a whole number"),
    ],
)
def test_mistakes_on_the_command_line(load, assignment, message):
    with pytest.raises(UserError) as caught:
        load(BASE, assignment)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (aliases("[1]", "[*@, *@]").encode(), "passes the limit"),
        (f"{ONE}__use_yte__: true".encode(), "is no template"),
        (ONE.encode("utf-16"), "takes only UTF-8"),
    ],
    ids=["aliases", "template", "encoding"],
)
def test_snakemake_never_gets_a_file_that_it_would_choke_on(
    tmp_path, monkeypatch, content, message
):
    (tmp_path / "s.yaml").write_bytes(content)
    monkeypatch.setattr("sys.argv", ["snakemake", "--configfile", str(tmp_path / "s.yaml")])
    with pytest.raises(SystemExit, match=message):
        check_command_line()


def test_a_parent_is_resolved_like_any_run_but_without_sweeps(load):
    study = load(
        """
        envs: [A, B]
        models: {ppo: {params: {model: 1}}}
        seeds: 2
        steps: 100
        params: {lr: 5}
        sweep: {lr: [1, 2]}
        init_from: [null, {env: P, steps: 50, params: {bonus: 1}}, {env: Q}]
        overrides: {when: {env: P}, params: {override: 1}}
        presets: {quick: {steps: 9}}
        """
    )
    assert len(study.runs) == 2 * 2 * 2 * 3
    assert sorted(map(str, study.parents.values())) == [
        f"{env} ppo (parent) seed {seed}" for env in "PQ" for seed in (0, 1)
    ]
    child = next(run for run in study.runs if str(run) == "B ppo[lr=2,init_from=P] seed 1")
    parent = study.parents[child.parent_id]
    assert (parent.env, parent.seed, parent.steps, parent.parent) == ("P", 1, 50, None)
    assert parent.params == {"lr": 5, "model": 1, "override": 1, "bonus": 1}
    assert study.all_runs.index(parent) < study.all_runs.index(child)
    quick = load_study(Path("config.yaml"), ["use=quick"])
    assert {run.steps for run in quick.all_runs} == {9}


def test_existing_files_are_hashed_by_content(load):
    def ids(folder, content):
        Path(folder, "0").mkdir(parents=True, exist_ok=True)
        Path(folder, "0/model").write_text(content)
        text = ONE + f"seeds: 2\ninit_from: {{path: '{folder}/{{seed}}', missing: skip}}"
        return [run.id for run in load(text).runs]

    assert len(ids("old", "a")) == 1
    assert ids("old", "a") == ids("moved", "a") != ids("old", "b")


def test_a_glob_finds_the_one_file_that_a_run_starts_from(load):
    def save(path):
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text("weights")

    text = "envs: ['A[1]']\nmodels: m\nsteps: 1\ninit_from: {path: 'old/{env}/*/model.tar'}"
    save("old/A1/monday/model.tar")
    with pytest.raises(UserError, match="is missing or empty"):
        load(text)
    save("old/A[1]/monday/model.tar")
    (run,) = load(text).runs
    assert run.parent["path"] == "old/A[1]/monday/model.tar"
    assert run.id == load(text.replace("*", "monday")).runs[0].id
    save("old/A[1]/tuesday/model.tar")
    with pytest.raises(UserError, match="must match one path, but matches 2"):
        load(text)


@given(st.lists(st.text(min_size=1) | st.text("/-_. aA", min_size=1), unique=True, min_size=2))
def test_every_name_gets_a_safe_folder_of_its_own(names):
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    for folder in folders:
        assert Path("x", folder).parts == ("x", folder)
        assert folder[0] not in ".-"
        assert len(folder.encode()) < 100


def test_the_shipped_schema_is_current_and_tells_good_from_bad():
    assert (REPOSITORY / "study.schema.json").read_text() == scaffold.schema(), "run `make schema`"
    validator = jsonschema.Draft202012Validator(json.loads(scaffold.schema()))
    for path in [REPOSITORY / "config.yaml", *REPOSITORY.glob("examples/**/*.yaml")]:
        if "envs" in (values := YAML(typ="safe").load(path)):
            validator.validate(values)
    assert not validator.is_valid({"envs": "A", "models": "m", "sedes": 3})
