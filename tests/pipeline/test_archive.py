"""`rlgrid archive`, unpacked elsewhere, and `rlgrid reproduce`."""

import json
import re
import shutil
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from harness import TOY, StudyFolder
from rlgrid.exchange.setup_files import write_setup

KEY = "k3y0f4dalove1ace99"
ADA = {"USER": "adalove", "LOGNAME": "adalove", "MY_API_KEY": KEY}
# Its score depends on a module outside the study folder, a data file and a parent.
TRAINER = """\
# By adalove; see https://git.example.org/ada-lab/paper
import json, os, sys
sys.path.append(os.path.dirname(__file__) + "/../lib")
from rates import RATE
settings = json.loads(sys.argv[2].partition("=")[2])
gain = float(open(settings["data"]).read()) * RATE * settings["gain"]
if sys.argv[3:]:
    gain += float(open(sys.argv[3] + "/model").read())
with open("metrics.jsonl", "w") as log:
    for step in range(1, 11):
        row = {"step": step, "return": gain * step + int(sys.argv[1]), "cost": step}
        print(json.dumps(row), file=log)
open("model", "w").write(str(gain))
"""
EVALUATE = """import sys; open(sys.argv[1], "w").write('{"returns": [3]}')"""
PLAY = ["python", "{root}/play.py", "{output}", "{episodes}"]
TABLES = ["summary.csv", "curves.csv", "metrics.csv", "numbers.tex", "compute.tex"]
TABLES += ["table.tex", "envs.tex", "ablation.tex"]


def folder_of(root):
    study = StudyFolder(root)
    study.preloaded = True
    return study


def unpacked(file, place, subfolder=""):
    """A study folder with nothing but what the archive holds."""
    place.mkdir()
    copy = folder_of(place / "scaffold")
    subprocess.run(["unzip", "-q", file, "-d", place], check=True)
    copy.root = place / "toy" / subfolder
    return copy


def texts_in(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".whl" not in name}


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """A finished study with all that makes an archive hard, in a repository of adalove's."""
    repository = tmp_path_factory.mktemp("home") / "adalove/paper"
    (repository / "lib").mkdir(parents=True)
    (repository / "lib/rates.py").write_text("RATE = 2\n")
    study = folder_of(repository / "study")
    study.environ |= ADA
    (study.root / "train.py").write_text(TRAINER)
    (study.root / "play.py").write_text(EVALUATE)
    (study.root / "gain.txt").write_text("0.5")
    (study.root / "unread.py").write_text("# another project of adalove's\n")
    old = repository.parent / "old/A__last__0"
    old.mkdir(parents=True)
    (old / "log.csv").write_text("step,return\n5,1\n10,2\n")
    trainer = {
        "command": ["python", "-S", f"{study.root}/train.py", "{seed}", "params={params}"],
        "parent_args": "{parent}",
        "environ": {"SERVICE_TOKEN": "t0ken0fth3s3rv1ce", "ENV": "{env}{algo}"},
        "metrics": {"also": "cost"},
        "files": "model",
        "evaluate": PLAY,
    }
    study.write(
        trainers={"toy": trainer},
        params={"data": str(study.root / "gain.txt"), "gain": 1},
        models={
            "tuned": {"tune": {"space": {"gain": [1, 3]}, "budget": 4}},
            "child": {"init_from": {"env": "P"}},
        },
        seeds=2,
        evaluations={"again": {"episodes": 1}},
        baselines=[
            {
                "path": f"{old.parent}/{{env}}__{{model}}__{{seed}}",
                "metrics": {"format": "csv", "path": "*.csv"},
            }
        ],
        resources={"account": "adalove-lab"},
        report={"reference": "child", "figures": {"width": "8cm"}},
    )
    for command in (
        ["init", "-q"],
        ["remote", "add", "origin", "https://git.example.org/ada-lab/paper.git"],
    ):
        subprocess.run(["git", *command], cwd=repository, check=True)
    study.snakemake()
    return study


@pytest.mark.parametrize("flags", [[], ["--anonymous"]])
def test_elsewhere_it_gives_the_same_tables_and_trains_a_run_again(paper, tmp_path, flags):
    paper.rlgrid("archive", *flags, tmp_path / "a.zip")
    paper.rlgrid("archive", *flags, tmp_path / "b.zip")
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    files = texts_in(tmp_path / "a.zip")
    assert not [name for name in files if "/work/" in name or "unread" in name]
    everything = json.dumps(list(files)).encode() + b"".join(files.values())
    assert b"t0ken0fth3" not in everything and b"-lab\n" not in everything
    assert [word in everything for word in (b"adalove", b"ada-lab")] == [not flags] * 2
    assert "toy/study/inputs/1/A__last__0/rlgrid-curves.msgpack" in files

    copy = unpacked(tmp_path / "a.zip", tmp_path / "reviewer", "study")
    aside = paper.root.parents[1].rename(tmp_path / "out of reach")
    try:
        assert "changed" not in copy.snakemake("report")
        output = copy.rlgrid("reproduce", "A/child/1")
    finally:
        aside.rename(paper.root.parents[1])
    for name in TABLES:
        ours, theirs = (
            (each.root / "results/reports/toy" / name).read_text() for each in (paper, copy)
        )
        assert ours == theirs, name
    assert output.count("Training ") == 2  # its parent first
    assert "stored:  21\n  now:     21\nThe same score, and the same curve." in output
    assert "The same score" in copy.rlgrid("reproduce", "A/tuned/0")


def test_checkpoints_come_only_if_asked(paper, tmp_path):
    paper.rlgrid("archive", "--checkpoints", "--anonymous", tmp_path / "a.zip")
    assert sum(name.endswith("/work/model") for name in texts_in(tmp_path / "a.zip")) == 6


def test_a_name_that_the_code_depends_on_is_refused_until_it_is_hidden_or_allowed(study, tmp_path):
    with (study.root / "toy_trainer.py").open("a") as script:
        script.write("ENTITY = 'AdaLove'\n")
    study.write()
    study.snakemake()
    file = tmp_path / "a.zip"
    output = study.rlgrid("archive", "--anonymous", file, code=1, **ADA)
    lines = len((study.root / "toy_trainer.py").read_text().splitlines())
    assert "'adalove', a user's name" in output and f"toy_trainer.py:{lines}" in output
    assert [path.name for path in tmp_path.iterdir() if path.name.startswith((".", "a."))] == []
    for option, word in [("--allow", b"'AdaLove'"), ("--hide", b"'anonymous'")]:
        study.rlgrid("archive", "--anonymous", file, option, "adalove", **ADA)
        assert word in texts_in(file)["toy/toy_trainer.py"]


def test_a_checkpoint_with_a_name_inside_is_refused(study, tmp_path):
    study.write(trainers={"toy": TOY | {"files": "model.zip"}})
    study.snakemake()
    with zipfile.ZipFile(study.folders()[0] / "work/model.zip", "w", zipfile.ZIP_DEFLATED) as model:
        model.writestr("config", "logged by adalove " * 9)
    flags = ["--anonymous", "--checkpoints"]
    output = study.rlgrid("archive", *flags, tmp_path / "a.zip", code=1, **ADA)
    assert "'adalove', a user's name" in output and "work/model.zip" in output


def test_secrets_in_code_are_taken_out_and_the_code_still_trains(study, tmp_path):
    secrets = [f"{digit}f8e7d6c5b4a39281706f5e4d3c2b1a098765432" for digit in "123"]
    with (study.root / "toy_trainer.py").open("a") as script:
        script.write(
            f"{{}}.setdefault('WANDB_API_KEY', '{secrets[0]}')\n"
            f"login = dict(key='{secrets[1]}')\n"
            f"headers = {{'Authorization': 'Bearer {secrets[2]}'}}\n"
            "server = 'https://bob:s3cret@host/x'\n"
        )
    study.write()
    study.snakemake()
    assert "lacks" not in study.rlgrid("archive", tmp_path / "a.zip")
    everything = b"".join(texts_in(tmp_path / "a.zip").values()).decode()
    assert [secret for secret in [*secrets, "s3cret"] if secret in everything] == []
    copy = unpacked(tmp_path / "a.zip", tmp_path / "reviewer")
    assert not copy.status()[0]["outdated"]
    assert "The same score" in copy.rlgrid("reproduce", "m/0")


def test_no_form_of_an_authors_name_stays_nor_a_colleagues_folder(study, tmp_path):
    other = folder_of(tmp_path / "tobias clone")
    comment = "# Müller et al. Ask Jürgen, TODO(jurgen), @jmueller; tarnlab.io, git.tarn.example\n"
    for copy in (study, other):
        with (copy.root / "toy_trainer.py").open("a") as script:
            script.write(comment)
        copy.write()
    for command in (
        ["init", "-q"],
        ["config", "user.name", "Jürgen Step Müller"],
        ["config", "user.email", "jmueller@uni.example"],
        ["remote", "add", "origin", "git@git.tarn.example:tarnlab/bonus.git"],
    ):
        subprocess.run(["git", *command], cwd=study.root, check=True)
    other.snakemake()
    study.rlgrid("merge", other.root)
    study.rlgrid("archive", "--anonymous", tmp_path / "a.zip")
    everything = b"".join(texts_in(tmp_path / "a.zip").values()).decode()
    words = ["Müller", "Jürgen", "jurgen", "jmueller", "tarn", "tobias"]
    assert [word for word in words if word in everything] == []


def test_names_are_found_for_a_study_outside_the_repository_of_its_code(study, tmp_path):
    code = tmp_path / "code"
    subprocess.run(["git", "init", "-q", code], check=True)
    remote = ["git", "remote", "add", "origin", "git@github.com:tarnlab/bonus.git"]
    subprocess.run(remote, cwd=code, check=True)
    script = (study.root / "toy_trainer.py").read_text() + "# Quintero, of tarnlab\n"
    (code / "toy_trainer.py").write_text(script)
    command = json.dumps(TOY["command"]).replace("{root}/", "{root}/../code/")
    study.write(trainers={"toy": TOY | {"command": json.loads(command)}})
    study.snakemake()
    (tmp_path / "gitconfig").write_text("[user]\nname = Marisol Quintero")
    user = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    study.rlgrid("archive", "--anonymous", tmp_path / "a.zip", **user)
    files = texts_in(tmp_path / "a.zip")
    assert files["toy/code/toy_trainer.py"].endswith(b"# anonymous, of anonymous\n")


def test_runs_of_a_commit_whose_author_is_unknown_are_refused(study, tmp_path):
    other = folder_of(tmp_path / "theirs")
    for copy in (study, other):
        copy.write()
        subprocess.run(["git", "init", "-q"], cwd=copy.root, check=True)
    commit = ["git", "-c", "user.name=Wei Zhang", "-c", "user.email=wz@uni.example", "commit"]
    subprocess.run([*commit, "-qm", "Begin", "--allow-empty"], cwd=other.root, check=True)
    other.snakemake()
    study.rlgrid("merge", other.root)
    assert "`git fetch`" in study.rlgrid("archive", "--anonymous", tmp_path / "a.zip", code=1)
    subprocess.run(["git", "fetch", "-q", other.root], cwd=study.root, check=True)
    assert "zhang" in study.rlgrid("archive", "--anonymous", tmp_path / "a.zip")


def test_the_wheel_has_nothing_of_a_clones_own_studies(paper, tmp_path):
    paper.rlgrid("archive", tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        (wheel,) = (name for name in archive.namelist() if name.endswith(".whl"))
        names = zipfile.ZipFile(archive.open(wheel)).namelist()
    settings = [name for name in names if "workflow/" in name and name.endswith(".yaml")]
    assert settings == ["rlgrid/workflow/profiles/default/config.yaml"]


def test_data_from_outside_works_where_the_readme_says(study, tmp_path):
    data = tmp_path / "far/away/gain.txt"
    data.parent.mkdir(parents=True)
    data.write_text("7")
    script = "import sys\ngain = open(sys.argv[1]).read()\n"
    script += "print('step,return\\n10,' + gain, file=open('log.csv', 'w'))"
    (study.root / "train.py").write_text(script)
    command = ["python", "{root}/train.py", str(data), "{seed}"]
    study.write(
        trainers={"toy": {"command": command, "metrics": {"format": "csv", "path": "log.csv"}}}
    )
    study.snakemake()
    assert f"It lacks {data}" in study.rlgrid("archive", "--anonymous", tmp_path / "a.zip")
    (tmp_path / "at/some").mkdir(parents=True)
    copy = unpacked(tmp_path / "a.zip", tmp_path / "at/some/reviewer")
    place = copy.root / re.search(r"- `(.*gain.txt)`", (copy.root / "README.md").read_text())[1]
    place.resolve().parent.mkdir(parents=True, exist_ok=True)
    data.rename(place)
    assert "The same score" in copy.rlgrid("reproduce", "m/0")


def test_packages_from_a_folder_are_not_asked_of_an_index(tmp_path):
    for name, origin in [("lab_envs", {"dir_info": {}}), ("numpy", None)]:
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name.replace('_', '-')}\nVersion: 1\n")
        if origin:
            (info / "direct_url.json").write_text(json.dumps(origin))
    run = SimpleNamespace(study="s", env="A", label="m", seed=0, is_built_in=False)
    run.trainer = dict.fromkeys(["python", "conda", "container"])
    finished = [(run, {"lab_envs": ["1"], "numpy": ["1"]})]
    write_setup(tmp_path, tmp_path / "rlgrid.whl", finished, 0, [], {str(tmp_path)})
    lines = (tmp_path / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if line[0] != "#"] == ["./rlgrid.whl", "numpy==1"]


def test_failed_outdated_and_extended_runs_of_a_quick_call_look_the_same(study, tmp_path):
    overrides = [{"when": {"seed": 1}, "params": {"crash_at": 3}}]
    study.write(seeds=3, steps=20, extend_from=10, overrides=overrides)
    study.snakemake("--retries", "0", "--config", "seeds=2", code=1)
    script = study.root / "toy_trainer.py"
    script.write_text(script.read_text().replace("options.gain * step", "5 * step"))
    output = study.rlgrid("archive", tmp_path / "a.zip", "--config", "seeds=2")
    assert "lack 1 unfinished run" in output and "toy_trainer.py has changed" in output

    copy = unpacked(tmp_path / "a.zip", tmp_path / "reviewer")
    facts = [
        [(run["state"], run["score"], run["score"] and run["outdated"]) for run in runs]
        for runs in (study.status("--config", "seeds=2"), copy.status())
    ]
    assert facts[0] == facts[1]
    assert "The same score" in copy.rlgrid(
        "reproduce", "results/runs/A/m/" + study.status()[0]["path"].rpartition("/")[2]
    )


def test_another_score_is_set_beside_the_seeds(study):
    script = """echo "{\\"step\\": 10, \\"return\\": $(($0 * 10 + ${LUCK:-0}))}" > metrics.jsonl"""
    study.write(trainers={"toy": {"command": ["sh", "-c", script, "{seed}"]}}, seeds=2)
    assert "has no score" in study.rlgrid("reproduce", "m/0", code=1)
    assert "has finished" in study.rlgrid("archive", "a.zip", code=1)
    study.snakemake()
    assert "by +4. It lies within the seeds' range of 0 to 10" in study.rlgrid(
        "reproduce", "m/0", LUCK="4"
    )
    assert study.status()[0]["score"] == 0
    study.rlgrid("gc", "--yes")
    assert len(study.folders()) == 2


@pytest.mark.slow
def test_the_readme_of_an_archive_works_in_a_fresh_environment(study, tmp_path):
    study.write(trainers={"toy": TOY})
    study.snakemake()
    study.rlgrid("archive", "--anonymous", tmp_path / "a.zip")
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "reviewer")
    top = tmp_path / "reviewer/toy"
    blocks = (top / "README.md").read_text().split("```")[1::2]
    script = "set -e\n" + "".join(block.removeprefix("sh") for block in blocks)
    answer = subprocess.run(["bash", "-c", script], cwd=top, capture_output=True, text=True)
    assert "The same score, and the same curve." in answer.stdout, answer.stdout + answer.stderr
