"""Which edits can have reached a run."""

import json

import pytest
from rlgrid.code.reading import read

from rlgrid import UserError
from rlgrid.code.today import Today
from rlgrid.study import load_study


def write(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def study_of(root, trainer, **settings):
    own = {"trainer": "t", "trainers": {"t": trainer}} if trainer else {}
    values = {"envs": ["A"], "models": ["ppo"], "steps": 1, **own, **settings}
    write(root, {"config.yaml": json.dumps(values)})
    return load_study(root / "config.yaml")


def reached(root, trainer, **settings):
    study = study_of(root, trainer, **settings)
    today = Today(study, root)
    code = today.code(study.runs[0])
    return sorted(today.snapshot(code["snapshot"]).files) if code else []


PROJECT = {
    "ppo.py": "import utils\nfrom agents.ppo import Agent\nopen('hyper.json')",
    "dqn.py": "import utils\nfrom agents import dqn",
    "utils.py": '"""Not plot.py."""\n# nor plot\nx = "config", "data", "runs", "plot/loss"',
    "plot.py": "import utils",
    "hyper.json": "{}",
    "agents/__init__.py": "",
    "agents/ppo.py": "from . import nets",
    "agents/dqn.py": "",
    "agents/nets.py": "",
    "data/x.npy": "",
    "data/x.json": "{}",
    "runs/1/args.json": "{}",
    "env/pyvenv.cfg": "",
    "env/utils.py": "",
    "README.md": "ppo",
}
OF_PPO = [
    "agents/__init__.py",
    "agents/nets.py",
    "agents/ppo.py",
    "hyper.json",
    "ppo.py",
    "utils.py",
]


@pytest.mark.parametrize(
    "trainer",
    [
        {"command": "python {root}/{algo}.py --env {env} --out {root}/runs --root={root}"},
        {"command": "python {algo}.py", "cwd": "{root}"},
        {"command": "python -m {algo}", "environ": {"PYTHONPATH": "{root}"}},
        {"command": ["sh", "-c", "cd /tmp && python '{root}/{algo}.py' --fast"]},
        {"roles": {"learner": {"command": "python {root}/ppo.py"}}},
    ],
)
def test_only_what_the_command_leads_to_is_code(tmp_path, trainer):
    write(root := tmp_path / "my study", PROJECT)
    assert reached(root, trainer) == OF_PPO


def test_code_adds_and_leaves_out(tmp_path):
    write(tmp_path, PROJECT)
    trainer = {"command": "python {root}/ppo.py", "code": ["data/*.npy", "!agents"]}
    assert reached(tmp_path, trainer) == ["data/x.npy", "hyper.json", "ppo.py", "utils.py"]
    with pytest.raises(UserError, match=r"config.yaml.*trainers.t.*'scr'"):
        reached(tmp_path, trainer | {"code": "scr"})


def test_a_named_folder_of_settings_and_a_package_that_finds_its_modules_count_whole(tmp_path):
    contents = {
        "train.py": "import zoo\nmain(config_path='conf')",
        "conf/config.yaml": "defaults: [algo: a]",
        "conf/algo/a.yaml": "lr: 1",
        "conf/algo/b.yaml": "lr: 2",
        "zoo/__init__.py": "import pkgutil\npkgutil.iter_modules(__path__)",
        "zoo/one.py": "",
    }
    write(tmp_path, contents)
    assert reached(tmp_path, {"command": "python {root}/train.py"}) == sorted(contents)


def test_the_built_in_trainer_reaches_only_the_users_envs_and_wrappers(tmp_path):
    write(tmp_path, {"maze.py": "import walls", "walls.py": "", "wrap.py": "", "ppo.py": ""})
    assert reached(tmp_path, None) == []
    own = {"envs": "maze:Maze-v0", "params": {"wrappers": [{"wrap.Noise": {"std": 1}}]}}
    assert reached(tmp_path, None, **own) == ["maze.py", "walls.py", "wrap.py"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("lab.pth", "REPO"), ("__editable___lab_finder.py", "MAPPING: dict = {'lab': 'REPO/lab'}")],
)
def test_an_editable_package_is_code(tmp_path, name, text):
    repo = tmp_path / "repo"
    write(repo, {"lab/__init__.py": "", "lab/main.py": "print('tests')", "tests/test_a.py": ""})
    write(tmp_path, {f"venv/lib/python3/site-packages/{name}": text.replace("REPO", str(repo))})
    trainer = {"command": "python -m lab.main", "python": str(tmp_path / "venv/bin/python")}
    assert reached(tmp_path / "study", trainer) == [
        f"{repo}/lab/__init__.py",
        f"{repo}/lab/main.py",
    ]


@pytest.mark.parametrize(
    ("suffix", "first", "same", "other"),
    [
        (".py", "f(a+'1')", '"""Doc."""\r\nf(  # why\r\n\t(a + "1"))', "f(a+1)"),
        (".yaml", "a: {b: 1}", "# why\na:\n  b: 1  # so\n", "a: {b: '1'}"),
        (".yaml", "a: 1", "a:   1", "# @package _global_\na: 1"),
        (".json", '{"a":1}', '{\n "a": 1\n}', '{"a":1.0}'),
        (".sh", "run a", "# why\n\nrun a  \n", "run b"),
        (".py", "def (", "def (", "def  ("),
    ],
)
def test_comments_and_layout_mean_nothing(suffix, first, same, other):
    digests = [read(text.encode(), suffix).digest for text in (first, same, other)]
    assert digests[0] == digests[1] != digests[2]


def test_the_digest_of_python_code_is_part_of_the_stored_format():
    code = (
        b"import a\nclass C:\n    def f(self, x=1.5, *, y=None):\n        return f'{x!r:>4}', [b'']"
    )
    assert read(code, ".py").digest[:16] == "1bfa1982b61bf94d"


def test_too_much_code_is_refused_with_the_largest_files(tmp_path, monkeypatch):
    monkeypatch.setattr("rlgrid.code.today.MOST_BYTES", 100)
    write(tmp_path, {"train.py": "import table", "table.py": f"ROWS = {[0] * 200}"})
    with pytest.raises(UserError, match=r'largest files are table.py \(607 bytes\).*"!table.py"'):
        reached(tmp_path, {"command": "python {root}/train.py"})


@pytest.mark.parametrize(("algo", "others"), [("ppo", []), ("PPO2", ["agents/dqn.py"])])
def test_a_module_that_is_imported_by_the_algos_name_spares_its_siblings(tmp_path, algo, others):
    needed = ["agents/__init__.py", "agents/mlp_net.py", "agents/ppo.py"]
    script = "import importlib\nfor name in algo, 'mlp': importlib.import_module(f'agents.{name}')"
    write(tmp_path, dict.fromkeys([*needed, "agents/dqn.py"], "") | {"train.py": script})
    found = reached(tmp_path, {"command": "python {root}/train.py {algo}"}, models=algo)
    assert found == sorted([*needed, *others, "train.py"])
