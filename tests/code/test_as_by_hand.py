"""What an observed trainer sees and writes, and what runs may share."""

import json
import os
import subprocess

import psutil
import pytest
from projects import HEAD, SHELL_LOG, Project, write

from harness import kill, wait_until
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.reads import Reads

# It says that it has come so far, and waits to be let on.
GATE = """
def gate():
    Path(os.environ["WORK"], "waits").touch()
    while not os.access(Path(os.environ["WORK"], "go"), os.F_OK):
        time.sleep(0.02)
SEED = int(os.environ["SEED"])
"""


def until_gate(project, run):
    process, work = project.start(run), RunFolder(project.root, run.id).work
    wait_until((work / "waits").exists)
    return process, work


def let_on(process, work):
    (work / "go").touch()
    process.wait()


def test_it_sees_the_real_folders_and_writes_where_it_is_told(tmp_path):
    script = """
shutil.rmtree(HERE / "old")
assert not (HERE / "old/a.json").exists()
(HERE / "best.json").write_text(str(time.time()))
assert subprocess.check_output(["git", "diff", "--name-only"], cwd=HERE) == b""
log(sum(len(files) for _, _, files in os.walk(HERE / "demos")))
"""
    contents = {"demos/meta.json": "{}", "demos/a/1.npz": "", "old/a.json": "", "best.json": "1"}
    project = Project(tmp_path, contents | {"train.py": HEAD + script})
    subprocess.run("git init -q && git add train.py demos", shell=True, cwd=tmp_path, check=True)
    assert project.train() == [2]
    assert (tmp_path / "best.json").read_text() != "1"
    assert project.changes() == []


def test_the_replacements_pass_for_the_real_functions(tmp_path):
    script = """
import inspect, io, pickle, sitecustomize
class Reader:
    opens = open
assert pickle.loads(pickle.dumps([open, os.stat])) == [io.open, os.stat]
assert os.stat in os.supports_fd and shutil.rmtree.avoids_symlink_attacks
assert "mode" in inspect.signature(open).parameters
assert not any("watch" in entry for entry in sys.path)
with Reader().opens(HERE / "a.json") as file:
    assert file.name == str(HERE / "a.json")
    log(json.load(file) + sitecustomize.OWN)
"""
    contents = {"train.py": HEAD + script, "a.json": "1", "site/sitecustomize.py": "OWN = 10"}
    project = Project(tmp_path, contents, environ={"PYTHONPATH": "{root}/site"})
    (run,) = project.queue()
    write(tmp_path, {"a.json": "2"})
    assert project.finish(run) == 11


def test_a_file_that_is_never_closed_is_flushed_and_a_pipe_stays_a_pipe(tmp_path):
    script = """
import threading
os.mkfifo(HERE / "pipe")
threading.Thread(target=lambda: log(open(HERE / "pipe").read())).start()
with open(HERE / "pipe", "w") as pipe:
    pipe.write("1")
left_open = open(HERE / "notes.csv", "w")
left_open.write("precious")
"""
    assert Project(tmp_path, {"train.py": HEAD + script}).train() == [1]
    assert (tmp_path / "notes.csv").read_text() == "precious"


def test_a_scene_that_a_library_has_just_written_is_used(tmp_path):
    script = """
import ctypes
c = ctypes.CDLL("libc.so.6")
c.write(c.open(bytes(HERE / "scene.xml"), os.O_WRONLY), b"2", 1)
log((HERE / "scene.xml").read_text())
"""
    assert Project(tmp_path, {"train.py": HEAD + script, "scene.xml": "1"}).train() == [2]


def test_settings_that_a_wrapper_writes_for_the_attempt_are_used(tmp_path):
    contents = {
        "run.sh": "echo 2 > now.json; python train.py",
        "now.json": "1",
        "train.py": f"{HEAD}log(open('now.json').read())",
    }
    assert Project(tmp_path, contents, "sh run.sh", cwd="{root}").train() == [2]


def test_a_quick_edit_is_not_hidden_by_bytecode(tmp_path):
    project = Project(tmp_path, {"train.py": f"{HEAD}import lib; log(lib.V)", "lib.py": "V = 1"})
    project.train()
    dates = (tmp_path / "lib.py").stat()
    write(tmp_path, {"lib.py": "V = 2"})
    os.utime(tmp_path / "lib.py", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert project.train() == [2]


def test_an_attempt_takes_few_files_and_masses_of_data_are_not_copied(tmp_path):
    tasks = {f"tasks/{a}/{b}.json": "{}" for a in range(10) for b in range(500)}
    script = f"{HEAD}log(len(list(Path('..').rglob('*'))))"
    (score,) = Project(tmp_path, tasks | {"train.py": script}).train()
    assert score < 20
    assert len(list(tmp_path.glob("results/code/**/*"))) < 20


def test_equal_files_are_stored_once(tmp_path):
    project = Project(tmp_path, {"train.py": f"{HEAD}log(1)", "plot.py": "1"})
    project.queue()
    write(tmp_path, {"plot.py": "2"})
    project.queue()
    first, second = tmp_path.glob("results/code/*/study/train.py")
    assert first.samefile(second)


@pytest.mark.parametrize(
    ("name", "text", "closed"),
    [
        ("private/a.json", '"word"', "private"),
        ("a.json", '"word"', "a.json"),
        (".env", "word", None),
        ("ignored.yaml", "word", None),
        ("a.yaml", "wandb_api_key: word-of-some-length", None),
        (".docker/config.json", '"word"', None),
        ("env.sh", "export WANDB_API_KEY=word0123456789", None),
        ("credentials.json", '"word"', None),
    ],
)
def test_a_private_file_counts_but_is_not_copied(tmp_path, name, text, closed):
    contents = {"train.py": f"{HEAD}open(HERE / {name!r}); log(1)", ".gitignore": "ignored.yaml"}
    project = Project(tmp_path, contents | {name: text})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "config.yaml").chmod(0o644)
    if closed:
        (tmp_path / closed).chmod(0o700)
    project.train()
    stored = (path for path in tmp_path.glob("results/code/**/*") if path.is_file())
    assert [path for path in stored if b"word" in path.read_bytes()] == []
    write(tmp_path, {name: text.replace("word", "other")})
    assert project.changes() == [name]


def test_what_a_killed_attempt_read_counts_for_the_next(tmp_path):
    script = """
if not Path("checkpoint").exists():
    Path("checkpoint").write_text((HERE / "start.csv").read_text())
    gate()
log(Path("checkpoint").read_text())
"""
    contents = {"train.py": HEAD + GATE + script, "start.csv": "1"}
    project = Project(tmp_path, contents, resume="continue")
    (run,) = project.queue()
    runner = psutil.Process(until_gate(project, run)[0].pid)
    kill(runner, *runner.children(recursive=True))
    runner.wait()
    write(tmp_path, {"start.csv": "2"})
    assert (project.finish(run), project.changes()) == (1, ["start.csv"])


@pytest.mark.parametrize("is_python", [True, False])
def test_data_that_is_replaced_while_it_trains_does_not_pass_for_what_it_read(tmp_path, is_python):
    contents = {
        "train.py": f"{HEAD}{GATE}value = (HERE / 'a.dat').read_text(); gate(); log(value)",
        "run.sh": f'V=$(cat "$1"); touch waits; until [ -e go ]; do sleep .02; done; {SHELL_LOG}',
        "a.dat": "1",
    }
    command = "python {root}/train.py" if is_python else "sh {root}/run.sh {root}/a.dat"
    project = Project(tmp_path, contents, command)
    waiting = until_gate(project, project.queue()[0])
    write(tmp_path, {"a.dat": "2"})
    let_on(*waiting)
    assert project.changes() == ["a.dat"]


def test_a_large_file_goes_by_its_content(tmp_path):
    project = Project(tmp_path, {"train.py": f"{HEAD}open(HERE / 'replay.npy'); log(1)"})
    with (replay := tmp_path / "replay.npy").open("wb") as file:
        file.truncate(2**30)
    project.train()
    with replay.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"\0", 123_456_789)
        assert project.changes() == []
        os.pwrite(file.fileno(), b"1", 123_456_789)
        assert project.changes() == ["replay.npy"]


BEST = "best = HERE / 'best.pt'\n"
CLASHES = {
    "saved and loaded": "best.write_text(str(SEED)); gate(); log(best.read_text())",
    "renamed into place": "Path('new').write_text(str(SEED)); os.replace('new', best); gate()\n"
    "log(best.read_text())",
    "saved by torch": "import torch; torch.save(SEED, best); gate(); log(torch.load(best))",
}


def side_by_side(root, script):
    """Two seeds, which both reach the gate before either goes on."""
    project = Project(root, {"train.py": HEAD + GATE + BEST + script}, seeds=2)
    runs = project.queue()
    for waiting in [until_gate(project, run) for run in runs]:
        let_on(*waiting)
    return project, runs


@pytest.mark.parametrize("script", CLASHES.values(), ids=CLASHES)
def test_a_run_that_loads_anothers_checkpoint_fails(tmp_path, script):
    project, runs = side_by_side(tmp_path, script)
    first, second = map(project.status, runs)
    assert (first.state, second.result.score) == ("failed", 1)
    assert f"best.pt, which {runs[1].id} writes too" in first.error
    assert not first.folder.has_work()


def test_so_does_one_that_goes_on_from_it_unless_the_file_is_left_out(tmp_path):
    script = "old = best.exists() and best.read_text(); best.write_text(str(SEED)); log(old)"
    project = Project(tmp_path, {"train.py": HEAD + GATE + BEST + script}, seeds=2)
    first, second = project.queue()
    project.finish(first)
    project.start(second).wait()
    assert "best.pt" in project.status(second).error
    project.trainer["code"] = ["!best.pt"]
    project.configure(seeds=3)
    assert len(project.train()) == 3


SHARED = {
    "a cache": "best.exists() or best.write_text('7'); gate(); log(best.read_text())",
    "the same content": "best.write_text('7'); gate(); log(best.read_text())",
    "a log": "print(SEED, file=best.open('a')); gate(); best.read_text(); log(7)",
    "never loaded": "best.write_text(str(SEED)); gate(); log(7)",
}


@pytest.mark.parametrize("script", SHARED.values(), ids=SHARED)
def test_other_files_may_be_shared(tmp_path, script):
    project, runs = side_by_side(tmp_path, script)
    assert [project.status(run).result.score for run in runs] == [7, 7]
    assert project.changes() == []


def test_a_cache_counts_for_the_run_that_built_it(tmp_path):
    project = Project(
        tmp_path, {"train.py": HEAD + BEST + SHARED["a cache"].replace("gate();", "")}
    )
    project.train()
    write(tmp_path, {"best.pt": "8"})
    assert project.changes() == ["best.pt"]


def test_only_the_packages_that_it_imported_are_recorded(tmp_path):
    project = Project(tmp_path, {"train.py": f"{HEAD}import yaml, six; log(1)"})
    (run,) = project.queue()
    project.finish(run)
    folder = RunFolder(tmp_path, run.id)
    installed = json.loads((folder.path / "attempts.json").read_text())[0]["provenance"]["packages"]
    expected = {
        name.lower(): [installed[name]] for name in installed if name.lower() in ("pyyaml", "six")
    }
    assert Reads.read(folder).packages == expected
