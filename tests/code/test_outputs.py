"""What trainers write into the study folder is no code, and what users write meanwhile is."""

import os
import time

import pytest
from rlgrid.code.store import History
from test_layouts import HEAD, changes, planned, printed
from test_reach import study_of, write

from rlgrid.code.today import Today
from rlgrid.runs.folder import RunFolder

TRAINER = {"command": "python -S {root}/train.py {root} {algo} {params}"}
HEAD += "import shutil, time\nROOT, NOW = Path(sys.argv[1]), str(time.time_ns())\n"


def begin(root, trainer=TRAINER, **settings):
    run = planned(root, trainer, **settings)
    with History.changing(root) as history:
        history.used.append(run.code["snapshot"])
        history.training["config"] = time.time()
    RunFolder(root, run.id).write_attempts([])
    time.sleep(0.02)  # the clock of the files is coarser
    return run


def end(root, trainer=TRAINER, **settings):
    Today(study_of(root, trainer, **settings), root).note_outputs(training_has_ended=True)


WRITERS = [
    ("best.json", "open(ROOT / 'best.json', 'w').write(NOW)"),
    ("best.json", "open('best.json', mode='w').write(NOW)"),
    ("best.yaml", "(HERE / 'best.yaml').write_text(NOW)"),
    ("best.py", "path = os.path.join(ROOT, 'best.py')\nwith open(path, 'w') as f: f.write(NOW)"),
    (
        "best.json",
        "path = ROOT / 'best.json'\nold = path.read_text() if path.exists() else ''\n"
        "path.write_text(old + NOW)",
    ),
    ("best.json", "def save(p): p.write_text(NOW)\nsave(ROOT / 'best.json')"),
    (
        "saved/7/config.yaml",
        "flag = '--config'\nout = ROOT / 'saved' / str(7)\nos.makedirs(out, exist_ok=True)\n"
        "(out / 'config.yaml').write_text(NOW)",
    ),
]


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize(("name", "script"), WRITERS)
def test_what_a_trainer_writes_outdates_no_run(tmp_path, name, script, existed):
    trainer = TRAINER | {"cwd": "{root}"}
    write(root := tmp_path / "study", {"train.py": HEAD + script})
    write(root, {name: "1"} if existed else {})
    runs = []
    for _ in range(2):
        runs.append(begin(root, trainer))
        printed(root, runs[-1])
        assert [changes(root, run, trainer) for run in runs] == [[]] * len(runs)
        end(root, trainer)
        assert [changes(root, run, trainer) for run in runs] == [[]] * len(runs)


def test_a_file_that_is_given_for_output_is_written_in_the_study_folder(tmp_path):
    write(tmp_path, {"train.py": HEAD + "open(sys.argv[3], 'w').write('2')", "best.json": "1"})
    trainer = {"command": "python -S {root}/train.py {root} --out {root}/best.json"}
    printed(tmp_path, run := begin(tmp_path, trainer))
    assert ((tmp_path / "best.json").read_text(), changes(tmp_path, run, trainer)) == ("2", [])


def test_a_file_that_is_named_after_its_run_is_an_output_from_when_it_appears(tmp_path):
    write(tmp_path, {"train.py": HEAD + "(ROOT / f'{sys.argv[2]}.json').write_text(NOW)"})
    printed(tmp_path, run := begin(tmp_path))
    end(tmp_path)
    write(tmp_path, {"ppo.json": "2"})
    assert changes(tmp_path, run, TRAINER) == []


# It also writes, to names that its settings have too.
READER = """
main(config_path="conf", config_name="config", more="local.yaml")
torch.save(net, "model.pt")
open("config.yaml", "w")
"""
SETTINGS = {"conf/config.yaml": "defaults: [model: small]", "conf/model/small.yaml": "size: 1"}


@pytest.mark.parametrize("name", [*SETTINGS, "conf/model/other.yaml", "local.yaml"])
def test_what_a_user_writes_while_runs_train_counts(tmp_path, name):
    write(tmp_path, {"train.py": READER, "conf/model/other.yaml": ""} | SETTINGS)
    run = begin(tmp_path)
    write(tmp_path, {name: "size: 2"})
    end(tmp_path)
    assert changes(tmp_path, run, TRAINER) == [name.rpartition("/")[2]]


@pytest.mark.parametrize("driver_lived", [True, False])
def test_an_option_that_is_added_while_runs_train_is_code_once_it_is_chosen(tmp_path, driver_lived):
    write(tmp_path, {"train.py": READER + "open(f'{name}.yaml', 'w')"} | SETTINGS)
    begin(tmp_path)
    write(tmp_path, {"conf/model/big.yaml": "size: 9"})
    params = {"model": "big"}
    end(tmp_path, params={} if driver_lived else params)
    run = planned(tmp_path, TRAINER, params=params)
    write(tmp_path, {"conf/model/big.yaml": "size: 8"})
    assert changes(tmp_path, run, TRAINER, params=params) == ["big.yaml"]


def test_training_ends_with_its_last_attempt_even_if_no_driver_saw_that(tmp_path):
    write(tmp_path, {"train.py": "load('best.json'); open(f'{name}.json', 'w')"})
    run = begin(tmp_path)
    write(tmp_path, {"best.json": "{}"})
    assert changes(tmp_path, run, TRAINER) == []
    os.utime(tmp_path / "best.json", (later := time.time() + 3600, later))
    assert changes(tmp_path, run, TRAINER) == ["best.json"]
