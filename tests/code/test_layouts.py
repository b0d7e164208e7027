"""Projects as people lay them out. strace says which files each trainer reads by hand."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from projects import HEAD, SHELL_LOG, Project, write

BINDING = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "snake", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_snake(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "REWARD", 111);
    return made;
}
"""
SIMULATOR = """
#include <stdio.h>
int main(int count, char **words) { int v; fscanf(fopen(words[1], "r"), "%d", &v); printf("%d", v); }
"""  # noqa: E501
ARM = '<mujoco><include file="body.xml"/></mujoco>'
BODY = '<mujoco><worldbody><body><geom size="1" mass="111"/></body></worldbody></mujoco>'
SPAWNING = """
import multiprocessing
def work():
    import lib
    log(lib.V)
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work).start()
"""
HYDRA = """
import hydra
hydra.main("conf", "config", version_base=None)(lambda config: log(config.algo.v))()
"""
LIB, IMPORTS = {"lib.py": "V = 111"}, "import lib; log(lib.V)"


def python(script, files=LIB, **trainer):
    return {"train.py": HEAD + script, **files}, trainer


# Each logs 111, which stands in just one file. The study folder is repo/study.
LAYOUTS = {
    "a module": python(IMPORTS),
    "a built name": python("log(importlib.import_module('L'.lower() + 'ib').V)"),
    "python -S": python(IMPORTS, command="python -S {root}/train.py"),
    "python -E -m": python(IMPORTS, command="python -Eu -m train", cwd="{root}"),
    "python -um": python(IMPORTS, command="python -um train", cwd="{root}"),
    "a relative PYTHONPATH": python(
        IMPORTS, {"src/lib.py": "V = 111"}, cwd="{root}", environ={"PYTHONPATH": "src"}
    ),
    "the repository on the path": python(
        f"sys.path.append(str(HERE.parent)); {IMPORTS}", {"../lib.py": "V = 111"}
    ),
    "a package called outputs": python(
        "import outputs; log(outputs.V)", {"outputs/__init__.py": "V = 111"}
    ),
    "a child process": python(SPAWNING),
    "a child process under -S": python(SPAWNING, command="python -S {root}/train.py"),
    "settings beside the script": python(
        "log(json.loads(Path(__file__).with_suffix('.json').read_text()))", {"train.json": "111"}
    ),
    "a dot file": python("log((HERE / '.env').read_text()[2:])", {".env": "V=111"}),
    "arguments in a file": python(
        "log(open(sys.argv[1][1:]).read())",
        {"args.txt": "111"},
        command="python {root}/train.py @{root}/args.txt",
    ),
    "large settings": python(
        "log(json.load(open(HERE / 'a.json')))", {"a.json": "111" + " " * 2**21}
    ),
    "a docopt default": python(
        "import usage; log(usage.__doc__[-4:-1])", {"usage.py": '"""--v V  [Default: 111]"""'}
    ),
    "a notebook": python("log(json.load(open(HERE / 'a.ipynb')))", {"a.ipynb": "111"}),
    "data elsewhere": python(
        "log(open(HERE / '../../data/a.csv').read())", {"../../data/a.csv": "111"}
    ),
    "Hydra": python(
        HYDRA, {"conf/config.yaml": "defaults: [algo: a]", "conf/algo/a.yaml": "v: 111"}
    ),
    "MuJoCo": python(
        "import mujoco; log(mujoco.MjModel.from_xml_path(f'{HERE}/assets/arm.xml').body_mass[1])",
        {"assets/arm.xml": ARM, "assets/body.xml": BODY},
    ),
    "a library that is given a built name": python(
        "import ctypes; c = ctypes.CDLL('libc.so.6'); text = ctypes.create_string_buffer(4)\n"
        "c.read(c.open(f'{HERE}/maps/{1}.map'.encode(), 0), text, 3); log(text.value)",
        {"maps/1.map": "111"},
    ),
    "an env in C": python("import snake; log(snake.REWARD)", {"snake.c": BINDING}),
    "a simulator": python(
        "log(subprocess.check_output(['./sim', 'track'], cwd=HERE))",
        {"sim.c": SIMULATOR, "track": "111"},
    ),
    "a program elsewhere": python(
        "log(subprocess.check_output(f'date >/dev/null && {HERE}/../../sim.sh', shell=True))",
        {"../../sim.sh": "#!/bin/sh\necho 111"},
    ),
    "a file that is opened to append": python(
        "file = open(HERE / 'a.txt', 'a+'); file.seek(0); log(file.read())", {"a.txt": "111"}
    ),
    "a script that reads among outputs": (
        {"run.sh": f'V=$(cat "$1/outputs/teacher.txt")\n{SHELL_LOG}', "outputs/teacher.txt": "111"},
        {"command": "sh {root}/run.sh {root}"},
    ),
    "a wrapper": python(
        "log(sys.argv[1])",
        {"job.slurm": 'cd "$(dirname "$0")"; . ./env.sh; python train.py $V', "env.sh": "V=111"},
        command="bash {root}/job.slurm",
    ),
    "a wrapper that replaces PYTHONPATH": python(
        IMPORTS,
        {"run.sh": "python -c pass\nPYTHONPATH=src python train.py", "src/lib.py": "V = 111"},
        command="sh run.sh",
        cwd="{root}",
    ),
    "make": python(
        IMPORTS, LIB | {"Makefile": "train:\n\tpython train.py"}, command="make -C {root}"
    ),
    "another language": (
        {
            "train": f'#!/bin/sh\nV=$(cat "$(dirname "$0")/levels/1.txt")\n{SHELL_LOG}',
            "levels/1.txt": "111",
        },
        {"command": "{root}/train"},
    ),
}


def build(root):
    include = f"-I{sysconfig.get_path('include')}"
    for source, flags in [("snake.c", ["-shared", "-fPIC", "-osnake.so"]), ("sim.c", ["-osim"])]:
        if (root / source).exists():
            subprocess.run(["gcc", "-w", include, source, *flags], cwd=root, check=True)


@pytest.mark.parametrize(("contents", "trainer"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_file_that_strace_sees_it_read_outdates_it(tmp_path, require, contents, trainer):
    require(shutil.which("strace") and shutil.which("gcc"), "this needs strace and gcc")
    top = tmp_path / "top"
    project = Project(top / "repo/study", contents | {"README.md": "", "plot.py": ""}, **trainer)
    build(project.root)
    score, read = project.by_hand(top)
    assert (project.train(), score) == ([111], 111)

    write(project.root, {"README.md": "News", "best.yaml": "v: 1"})
    for path in read:
        path.touch()
    assert project.changes() == []
    for path in read:
        before = path.read_bytes()
        path.write_bytes(b"edited\n" + before)
        assert [Path(name).name for name in project.changes()] == [path.name]
        path.write_bytes(before)

    (source,) = (name for name, text in contents.items() if "111" in text)
    write(project.root, {source: contents[source].replace("111", "222")})
    build(project.root)
    assert project.train() == [222]


UNSEEN_PYTHON = (
    "a child process under -S",
    "a wrapper that replaces PYTHONPATH",
    "another language",
    "a script that reads among outputs",
)


@pytest.mark.parametrize("name", sorted(LAYOUTS.keys() - UNSEEN_PYTHON))
def test_a_script_that_it_never_read_does_not(tmp_path, name):
    contents, trainer = LAYOUTS[name]
    project = Project(tmp_path / "top/repo/study", contents | {"plot.py": ""}, **trainer)
    build(project.root)
    project.train()
    write(project.root, {"plot.py": "edited", "new.py": "added"})
    assert project.changes() == []


def test_other_settings_and_data_do_not_either(tmp_path):
    others = {"conf/algo/b.yaml": "v: 2", "figure.png": "1", "scores.csv": "1", "data/a.npz": "1"}
    contents, _ = LAYOUTS["Hydra"]
    project = Project(tmp_path, contents | others | {"train.py": f"{HEAD}import numpy{HYDRA}"})
    project.train()
    write(tmp_path, dict.fromkeys([*others, "conf/algo/c.yaml"], "v: 3"))
    assert project.changes() == []


ISOLATED = ["a module", "a built name", "python -S", "python -E -m", "a relative PYTHONPATH"]
ISOLATED += ["the repository on the path", "a package called outputs", "a child process"]
ISOLATED += ["settings beside the script", "Hydra", "make"]


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("name", ISOLATED)
def test_a_run_that_waits_keeps_its_code(tmp_path, name, deleted):
    contents, trainer = LAYOUTS[name]
    project = Project(tmp_path / "repo/study", contents, **trainer)
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    (run,) = project.queue()
    for file in (file for file in contents if file != "Makefile"):
        path = project.root / file
        path.unlink() if deleted else path.write_text("broken(")
    assert project.finish(run) == 111
    assert project.changes()
    write(project.root, contents)
    assert project.changes() == []


@pytest.mark.parametrize("can_bind", [True, False])
def test_a_shell_script_keeps_its_code_or_is_recorded_with_the_edit(tmp_path, require, can_bind):
    from rlgrid.watch import bind_mounts

    require(bind_mounts.can_bind() or not can_bind, "this needs user namespaces")
    # No copy is mounted over a file that is no program by its name.
    name = "env.sh" if can_bind else "env"
    contents = {"run.sh": f'. "$(dirname "$0")/{name}"\n{SHELL_LOG}', name: "V=111"}
    project = Project(tmp_path, contents, "sh {root}/run.sh")
    (run,) = project.queue()
    write(tmp_path, {name: "V=222"})
    assert project.finish(run) == (111 if can_bind else 222)
    assert project.changes() == [name] * can_bind
    write(tmp_path, {name: "V=111"})
    assert project.changes() == [name] * (not can_bind)


def test_the_bytecode_of_a_mounted_copy_does_not_pass_for_the_edit(tmp_path):
    contents = LIB | {"train.py": HEAD + IMPORTS}
    project = Project(tmp_path, contents, ["sh", "-c", "python train.py"], cwd="{root}")
    (run,) = project.queue()
    write(tmp_path, {"lib.py": "V = 222"})
    (copy,) = tmp_path.glob("results/code/*/study/lib.py")
    shutil.copystat(copy, tmp_path / "lib.py")
    assert (project.finish(run), project.train()) == (111, [222])


@pytest.mark.parametrize("name", ["data/a/2.shard", "data/b/1.shard"])
def test_a_new_file_counts_in_a_folder_that_a_library_is_given(tmp_path, name):
    contents = {"train.py": f"{HEAD}import numpy; log(1)", "data/a/1.shard": ""}
    (project := Project(tmp_path, contents, "python {root}/train.py {root}/data")).train()
    write(tmp_path, {name: ""})
    assert len(project.changes()) == 1


def test_so_does_data_elsewhere_whose_path_a_script_spells_out(tmp_path):
    write(tmp_path, {"data/a.dat": "1"})
    script = f"V=$(cat {tmp_path}/data/a.dat)\n{SHELL_LOG}"
    (project := Project(tmp_path / "study", {"run.sh": script}, "sh {root}/run.sh")).train()
    write(tmp_path, {"data/a.dat": "2"})
    assert project.changes() == ["data/a.dat"]


def test_a_link_counts_although_the_trainer_opens_its_target(tmp_path):
    script = f"{HEAD}log((HERE / 'now.yaml').resolve().read_text())"
    project = Project(tmp_path, {"train.py": script, "a.yaml": "1", "b.yaml": "2"})
    (tmp_path / "now.yaml").symlink_to("a.yaml")
    project.train()
    (tmp_path / "now.yaml").unlink()
    (tmp_path / "now.yaml").symlink_to("b.yaml")
    assert project.changes() == ["now.yaml"]


def test_what_stayed_behind_on_another_disk_does_not_outdate_a_run_for_ever(tmp_path):
    script = f"{HEAD}log((HERE / '.env').exists() + len(os.listdir(HERE / 'maps')))"
    contents = {"train.py": script, ".env": "", "maps/1.txt": "", "maps/2.txt": ""}
    project = Project(home := tmp_path / "home", contents)
    (run,) = project.queue()
    project.root = shutil.copytree(home, tmp_path / "job", ignore=lambda *_: [".env", "2.txt"])
    assert project.finish(run) == 1
    shutil.copytree(project.root / "results", home / "results", dirs_exist_ok=True)
    project.root = home
    assert project.changes() == []


def test_a_trainer_that_backs_its_folder_up_is_not_outdated_by_a_new_seed(tmp_path):
    script = f"{HEAD}shutil.copytree(HERE, 'source', ignore=lambda *_: ['results']); log(1)"
    (project := Project(tmp_path, {"train.py": script})).train()
    project.configure(seeds=2)
    assert project.changes() == []


PLUGINS = """
import plugins
found = pkgutil.iter_modules(plugins.__path__)
log(len([importlib.import_module(f"plugins.{module.name}") for module in found]))
"""
ADDITIONS = {
    "shadows a module": ("import colorsys; log(1)", "colorsys.py"),
    "shadows it as a package": ("import colorsys; log(1)", "colorsys/__init__.py"),
    "an optional import": ("try:\n import local\nexcept ImportError:\n log(1)", "local.py"),
    "optional settings": ("log((HERE / 'local.gin').exists())", "local.gin"),
    "a listed folder": ("log(len(os.listdir(HERE / 'conf')))", "conf/b.gin"),
    "a folder that is walked": ("log(len(list(HERE.rglob('*.gin'))))", "conf/more/b.gin"),
    "a pattern": ("log(len(glob.glob(f'{HERE}/hook*.py')))", "hook1.py"),
    "a plugin": (PLUGINS, "plugins/second.py"),
}


@pytest.mark.parametrize(("script", "name"), ADDITIONS.values(), ids=ADDITIONS)
def test_a_new_file_outdates_a_run_that_would_have_used_it(tmp_path, script, name):
    contents = {"train.py": HEAD + script, "plugins/__init__.py": "", "conf/a.gin": ""}
    (project := Project(tmp_path, contents)).train()
    write(tmp_path, {"plot.py": "", "best.yaml": ""})
    assert project.changes() == []
    write(tmp_path, {name: ""})
    assert len(project.changes()) == 1


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_repository_may_be_moved_or_copied_without_its_data(tmp_path, relocate):
    script = "sys.path.append(str(HERE.parent)); import lib; log(open(HERE / 'data/a.csv').read())"
    contents = {"train.py": HEAD + script, "../lib.py": "", "data/a.csv": "1"}
    (project := Project(tmp_path / "repo/study", contents)).train()
    project.root = Path(relocate(tmp_path / "repo", tmp_path / "else/where"), "study")
    shutil.rmtree(project.root / "data")
    assert project.changes() == []
    write(project.root, {"../lib.py": "edited"})
    assert [Path(name).name for name in project.changes()] == ["lib.py"]


@pytest.mark.parametrize("command", ["{python} -m lab.cli", "lab-train", "env A=1 lab-train"])
def test_every_way_into_an_editable_package_is_followed(tmp_path, command):
    venv.create(tmp_path / "venv", symlinks=True)
    python, packages = tmp_path / "venv/bin/python", next(tmp_path.glob("venv/lib/*/site-*"))
    write(
        packages,
        {
            "lab.pth": f"{tmp_path}/repo/src",
            "../../../bin/lab-train": f"#!{python}\nimport lab.cli",
        },
    )
    code = {"lab/__init__.py": "", "lab/cli.py": f"{HEAD}log(111)", "lab/other.py": ""}
    write(tmp_path / "repo/src", code)
    own = {} if "{python}" in command else {"python": str(python)}
    project = Project(tmp_path / "study", {"a.yaml": ""}, command.format(python=python), **own)
    (run,) = project.queue()
    write(tmp_path, {"repo/src/lab/cli.py": "broken(", "repo/src/lab/other.py": "edited"})
    write(project.root, {"a.yaml": "a: 1"})
    assert (project.finish(run), project.changes()) == (111, ["repo/src/lab/cli.py"])


OTHER_PYTHONS = sorted(Path.home().glob(".pyenv/versions/*/bin/python"))


@pytest.mark.parametrize("flags", ["", "-S"])
@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS], ids=os.fspath)
def test_any_python_runs_and_is_outdated(tmp_path, python, flags):
    script = "import lib\nopen('metrics.jsonl', 'w').write('{\"step\": 1, \"return\": %d}' % lib.V)"
    project = Project(tmp_path, {"train.py": script} | LIB, f"{python} {flags} {{root}}/train.py")
    (run,) = project.queue()
    assert project.finish(run) == 111
    assert (tmp_path / project.status(run).log).read_text() == ""
    write(tmp_path, {"lib.py": "V = 222"})
    assert project.changes() == ["lib.py"]


def test_the_scratch_files_of_ray_are_no_inputs(tmp_path):
    scratch = tmp_path / "ray"
    script = HEAD + (
        f"session = Path({str(scratch)!r}, 'session_1')\n"
        "session.mkdir(parents=True)\n"
        "(session / 'raylet.json').write_text('1')\n"
        "subprocess.run(['wc', __file__, session.parent, session, session / 'raylet.json'])\n"
        "log(1)"
    )
    project = Project(tmp_path / "project", {"train.py": script})
    project.train()
    write(scratch, {"session_1/raylet.json": "2", "session_2/raylet.json": "3"})
    assert not project.changes()
