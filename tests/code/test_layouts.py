"""Projects as people lay them out. Each trainer really runs, from its snapshot, after an edit."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from rlgrid.runner.checkout import Checkout
from test_reach import study_of, write

from rlgrid.code.today import Today
from rlgrid.runner.launch import side_launch
from rlgrid.runs.folder import RunFolder

TRAIN = {"command": "python -S {root}/train.py"}
HEAD = "import glob, importlib, os, pkgutil, sys\nfrom pathlib import Path\n"
HEAD += "HERE = Path(__file__).resolve().parent\n"


def planned(root, trainer=TRAIN, **settings):
    study = study_of(root, trainer, **settings)
    today = Today(study, root)
    today.save([code := today.code(study.runs[0])])
    return study.runs[0].placed(study.runs[0].id, code)


def changes(root, run, trainer=TRAIN, **settings):
    study = study_of(root, trainer, **settings)
    return [Path(name).name for name in Today(study, root).changes(run.code, study.runs[0])]


def printed(root, run):
    folder = RunFolder(root, run.id)
    folder.work.mkdir(parents=True, exist_ok=True)
    checkout = Checkout(run, root, folder.checkout)
    launch = side_launch(run, folder, checkout, run.trainer["command"], {}, os.urandom(8).hex())
    with checkout.laid_out():
        said = subprocess.check_output(launch.command, cwd=launch.cwd, env=launch.environ)
    return said.decode().strip()


OLD, NEW = "print('old')", "print('new')"
# The script, and the file that decides what it prints. The study folder is repo/studies/a.
EDITS = {
    "a parent on the path": ("sys.path.insert(0, str(HERE.parent)); import lib", "../lib.py"),
    "the repository on the path": (
        "sys.path.insert(0, str(HERE.parents[1])); import lab.nets",
        "../../lab/nets.py",
    ),
    "its src on the path": (
        "sys.path.append(os.path.join(os.path.dirname(__file__), '../../src')); import lib",
        "../../src/lib.py",
    ),
    "settings above": (
        "exec((HERE.parent.parent / 'configs' / 'a.gin').read_text())",
        "../../configs/a.gin",
    ),
    "a package with the name of an output": ("import logs", "logs/__init__.py"),
    "a group with the name of an output": (
        "exec(next((HERE / 'conf').rglob('a.gin')).read_text())",
        "conf/wandb/a.gin",
    ),
    "a group with a backup in it": (
        "exec((HERE / 'conf' / 'algo' / 'a.gin').read_text())",
        "conf/algo/a.gin",
    ),
    "a plugin": (
        "import plugins\nfor found in pkgutil.iter_modules(plugins.__path__):\n"
        "    importlib.import_module(f'{plugins.__name__}.{found.name}')",
        "plugins/first.py",
    ),
    "a plugin beside the script": (
        "[importlib.import_module(path.stem) for path in HERE.glob('hook*.py')]",
        "hook1.py",
    ),
}


@pytest.mark.parametrize(("script", "name"), EDITS.values(), ids=EDITS)
def test_an_edit_is_noticed_and_does_not_reach_a_waiting_run(tmp_path, script, name):
    root = tmp_path / "repo/studies/a"
    others = {"plugins/__init__.py": "", "conf/algo/a.gin~": "", "../plot.py": ""}
    write(root, {"train.py": HEAD + script, name: OLD} | others)
    run = planned(root)
    write(root, {"../plot.py": NEW, "plot.py": NEW})
    assert changes(root, run) == []
    write(root, {name: NEW})
    assert changes(root, run) == [Path(name).name]
    assert printed(root, run) == "old"
    (root / name).unlink()
    assert changes(root, run) == [Path(name).name]
    assert printed(root, run) == "old"


ADDITIONS = {
    "shadows a module": ("import colorsys", "colorsys.py"),
    "shadows it as a package": ("import colorsys", "colorsys/__init__.py"),
    "an optional import": ("try:\n import local\nexcept ImportError:\n pass", "local.py"),
    "optional settings": (
        "if (path := HERE / 'local.gin').exists():\n exec(path.read_text())",
        "local.gin",
    ),
    "found by a search": (
        "for name in sorted(os.listdir(HERE / 'conf')):\n exec(open(HERE / 'conf' / name).read())",
        "conf/b.gin",
    ),
    "a plugin": (EDITS["a plugin"][0], "plugins/second.py"),
}


@pytest.mark.parametrize(("script", "name"), ADDITIONS.values(), ids=ADDITIONS)
def test_so_it_is_with_a_new_file_that_old_code_would_use(tmp_path, script, name):
    others = {"plugins/__init__.py": "", "conf/a.gin": ""}
    write(root := tmp_path / "study", {"train.py": f"{HEAD}{script}\n{OLD}"} | others)
    run = planned(root)
    write(root, {name: NEW})
    assert changes(root, run) == [Path(name).name]
    assert printed(root, run) == "old"
    assert printed(root, planned(root)) == "new\nold"


def test_a_new_option_or_algorithm_and_a_wider_code_key_outdate_nothing(tmp_path):
    contents = {
        "train.py": "import agents, glob\nmain(config_path='conf')\nglob.glob('saves/*.pt')",
        "agents/__init__.py": "import importlib\nimportlib.import_module(f'agents.{name}')",
        "conf/config.yaml": "defaults: [algo: ppo]",
        "conf/algo/ppo.yaml": "",
        "levels/1.txt": "",
    }
    write(tmp_path, contents)
    run = planned(tmp_path)
    write(tmp_path, {"conf/algo/sac.yaml": "", "agents/sac.py": ""})
    assert changes(tmp_path, run, wider := TRAIN | {"code": ["levels/*.txt"]}) == []
    write(tmp_path, {"levels/2.txt": ""})
    assert changes(tmp_path, run, wider) == ["2.txt"]


def test_a_script_that_is_a_link_imports_from_beside_its_target(tmp_path):
    write(tmp_path, {"repo/main.py": "import lib", "repo/lib.py": OLD, "study/notes.md": ""})
    (root := tmp_path / "study").joinpath("train.py").symlink_to("../repo/main.py")
    run = planned(root)
    write(tmp_path, {"repo/lib.py": NEW})
    assert (changes(root, run), printed(root, run)) == (["lib.py"], "old")


def test_a_package_behind_a_link_is_copied_and_never_written_to(tmp_path):
    write(tmp_path, {"repo/lab/__init__.py": OLD, "study/train.py": "import lab"})
    (root := tmp_path / "study").joinpath("lab").symlink_to("../repo/lab")
    run = planned(root)
    write(tmp_path, {"repo/lab/__init__.py": NEW})
    assert (changes(root, run), printed(root, run)) == (["__init__.py"], "old")
    assert [path.read_text() for path in (tmp_path / "repo/lab").iterdir()] == [NEW]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_repository_may_be_moved_or_copied_with_its_study(tmp_path, relocate):
    script = HEAD + "sys.path.insert(0, str(HERE.parent / 'src')); import lib"
    write(tmp_path / "repo", {"study/train.py": script, "src/lib.py": OLD})
    run = planned(tmp_path / "repo/study")
    root = Path(relocate(tmp_path / "repo", tmp_path / "else/where"), "study")
    assert changes(root, run) == []
    write(root, {"../src/lib.py": NEW})
    assert (changes(root, run), printed(root, run)) == (["lib.py"], "old")


@pytest.mark.parametrize(
    ("command", "module"),
    [
        ("python -m lab", "__main__"),
        ("lab-train", "cli"),
        ("sh {root}/launch", "cli"),
        ("sh {root}/launch.sh", "__main__"),
        ("python -S -m importer {params}", "nets"),
    ],
)
def test_every_way_into_an_editable_package_is_followed(tmp_path, command, module):
    venv.create(tmp_path / "venv", symlinks=True)
    python, packages = tmp_path / "venv/bin/python", next(tmp_path.glob("venv/lib/*/site-*"))
    installed = {
        "lab.pth": f"{tmp_path}/repo/src",
        "lab-1.dist-info/direct_url.json": json.dumps({"dir_info": {"editable": True}}),
        "lab-1.dist-info/entry_points.txt": "[console_scripts]\nlab-train = lab.cli:main",
        "../../../bin/lab-train": f"#!{python}\nimport lab.cli",
    }
    write(packages, installed)
    (tmp_path / "venv/bin/lab-train").chmod(0o755)
    importer = "import sys\n__import__(f'{sys.argv[4]}.{sys.argv[2]}')"
    contents = {"lab/__init__.py": "", f"lab/{module}.py": OLD, "importer.py": importer}
    write(tmp_path / "repo/src", contents)
    scripts = {"launch": "#!/bin/sh\nexec lab-train", "launch.sh": "python -m lab"}
    write(root := tmp_path / "study", scripts)
    study = {"trainer": {"command": command, "python": str(python)}}
    study["params"] = {"module": "nets", "package": "lab"} if module == "nets" else {}
    run = planned(root, **study)
    write(tmp_path / "repo/src", {f"lab/{module}.py": NEW})
    assert (changes(root, run, **study), printed(root, run)) == ([f"{module}.py"], "old")


def test_hydra_reads_its_folder_from_the_snapshot(tmp_path):
    contents = {
        "train.py": "import hydra\n@hydra.main('conf', 'config', version_base=None)\n"
        "def main(config):\n print(config.algo.word)\nmain()",
        "conf/config.yaml": "defaults: [algo: dqn]",
        "conf/algo/dqn.yaml": "word: other",
        "conf/algo/ppo.yaml": "word: old",
    }
    write(root := tmp_path / "study", contents)
    trainer = {"command": [sys.executable, "{root}/train.py", "algo={algo}"]}
    run = planned(root, trainer)
    write(root, {"conf/algo/sac.yaml": "word: more"})
    assert changes(root, run, trainer) == []
    write(root, {"conf/algo/ppo.yaml": "word: new"})
    assert (changes(root, run, trainer), printed(root, run)) == (["ppo.yaml"], "old")


def test_many_files_of_settings_are_data(tmp_path, monkeypatch):
    monkeypatch.setattr("rlgrid.code.folders.MOST_ENTRIES", 10)
    episodes = {f"demos/{a}/{b}.json": "{}" for a in range(5) for b in range(5)}
    write(tmp_path, {"train.py": "load('demos')"} | episodes)
    run = planned(tmp_path)
    write(tmp_path, dict.fromkeys(episodes, "[]"))
    assert changes(tmp_path, run) == []


def test_data_above_is_found_and_what_lies_there_is_no_code(tmp_path):
    script = "import sys\nprint(open(sys.argv[1]).read(), 'other')"
    write(tmp_path, {"study/train.py": script, "data/a.txt": "old", "other/a.json": "1"})
    trainer = {"command": f"python -S train.py ../data/a.txt {tmp_path}/other", "cwd": "{root}"}
    run = planned(root := tmp_path / "study", trainer)
    write(tmp_path, {"other/a.json": "2"})
    assert (changes(root, run, trainer), printed(root, run)) == ([], "old other")


def test_the_copy_of_a_private_file_is_private(tmp_path):
    write(tmp_path, {"train.py": "load('keys.json')", "keys.json": "{}"})
    (tmp_path / "keys.json").chmod(0o600)
    planned(tmp_path)
    assert next(tmp_path.glob("results/code/*/study/keys.json")).stat().st_mode & 0o777 == 0o600


def test_variants_share_a_search_unless_they_name_different_files(tmp_path):
    write(tmp_path, {"train.py": "__import__(name)", "mlp.py": "", "cnn.py": ""})
    trainer = {"command": "python {root}/train.py {env} {params}"}
    study = study_of(tmp_path, trainer, envs=["A", "B"], sweep={"net": ["mlp", "cnn"], "n": [1, 2]})
    today = Today(study, tmp_path)
    for run in study.runs:
        assert {path.stem for path in today.reach(run).files} == {"train", run.params["net"]}
    assert len(set(map(today.reach, study.runs))) == 2


def test_a_link_that_a_trainer_makes_beside_its_code_lasts_until_its_next_attempt(tmp_path):
    script = "print((link := HERE / 'latest').exists() or link.symlink_to('saved'))\n"
    write(root := tmp_path / "study", {"train.py": HEAD + script + "(HERE / 'saved').touch()"})
    run = planned(root)
    assert [printed(root, run), printed(root, run)] == ["None", "True"]


@pytest.mark.parametrize(
    "line",
    [
        "cd '{root}' && python -S train.py",
        "PYTHONPATH=/none:'{root}' python -S -m train",
        "LOG=/dev/null python -S '{root}/train.py'",
    ],
)
def test_a_line_for_the_shell_leads_into_the_snapshot(tmp_path, line):
    write(root := tmp_path / "my study", {"train.py": OLD})
    run = planned(root, trainer := {"command": ["sh", "-c", line]})
    write(root, {"train.py": NEW})
    assert (changes(root, run, trainer), printed(root, run)) == (["train.py"], "old")
