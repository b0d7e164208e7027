"""A user's own rules, below the `include`."""

import json
import shutil
from pathlib import Path

import pytest

from harness import TOY

RULES = """
rule count:
    input:
        "results/reports/toy/runs.csv",
    output:
        "count.txt",
    params:
        skip=config["extra"]["skip"],
    shell:
        "tail -n +{params.skip} {input} | wc -l > {output}; echo >> counted"
"""
COPY = """
rule copy:
    input:
        study.results,
    output:
        "copy.json",
    shell:
        "cp {input} {output}"
"""
IN_PYTHON = """
rule python:
    output:
        "python.json",
    run:
        import json
        Path(output[0]).write_text(json.dumps([os.getpid(), config["seeds"]]))
"""


def add_rules(study, text):
    with (study.root / "Snakefile").open("a") as snakefile:
        snakefile.write(text)


def as_made_by_the_first_release(study):
    shutil.rmtree(study.root / "profiles")
    shutil.copytree(Path(__file__).with_name("made-by-0.1"), study.root, dirs_exist_ok=True)


@pytest.mark.parametrize("folder", ["new", "made by 0.1"])
def test_a_rule_on_a_table_is_redone_when_it_must_be_and_only_then(study, folder):
    def count(*arguments, skip=2, **settings):
        study.write(extra={"skip": skip}, **settings)
        study.snakemake("count", *arguments)
        times = len((study.root / "counted").read_text())
        return int((study.root / "count.txt").read_text()), times, len(study.events("start"))

    if folder != "new":
        as_made_by_the_first_release(study)
        study.write()
        assert "`rlgrid refresh`" in study.snakemake(code=1)
        study.rlgrid("refresh")
    add_rules(study, RULES)
    assert count(seeds=2) == (2, 1, 2)
    assert count(seeds=2, resources={"mem": "2GB"}) == (2, 1, 2)
    study.write(extra={"skip": 2}, seeds=3)
    study.snakemake("report")  # a table that lists the new seed as pending must not pass for done
    assert count(seeds=3) == (3, 2, 3)
    add_rules(study, '        "; true"\n')
    assert count(seeds=3) == (3, 3, 3)
    if folder == "new":
        assert count("--rerun-triggers", "mtime", seeds=2) == (2, 4, 3)
        assert count(seeds=2, skip=1) == (3, 5, 3)


def test_rules_see_the_study_and_reach_each_result(study):
    study.write(envs=["ALE/Pong-v5"], sweep={"gain": [1, 2]}, extra={"dpi": 1e2})
    add_rules(
        study,
        """
import json

rule scores:
    input:
        study.expand("scores/{env}/{model}/{seed}.txt"),
    params:
        lambda _: json.dumps(config),
    shell:
        "echo {params:q} > config.json"

rule score:
    input:
        study.results,
    output:
        "scores/{env}/{model}/{seed}.txt",
    shell:
        "grep -w score {input} | tr -dc 0-9. > {output}"
""",
    )

    def scores(*arguments):
        output = study.snakemake("scores", "--config", "seeds=[1]", "steps=5", *arguments)
        found = sorted(float(path.read_text()) for path in study.root.glob("scores/*/*/1.txt"))
        return found, output.count("rule score:"), len(study.events("start"))

    assert scores() == ([6, 11], 2, 2)
    config = json.loads((study.root / "config.json").read_text())
    assert (config["seeds"], config["steps"], config["extra"]) == ([1], 5, {"dpi": 100})
    assert scores() == ([6, 11], 0, 2)
    study.rlgrid("reset", str(study.folders()[0]))
    assert scores() == ([6, 11], 1, 3)

    # Not even -F touches a finished run, which could not be scored again without its logs.
    for folder in study.folders():
        shutil.rmtree(folder / "work")
    assert scores("-F") == ([6, 11], 2, 3)


def test_a_failed_run_gives_a_report_but_no_table_for_a_rule(study):
    study.write(models={"a": {}, "b": {"params": {"crash_at": 1}}}, extra={"skip": 2})
    add_rules(study, RULES)
    assert "the toy broke" in study.snakemake("count", "--retries", "0", code=1)
    assert [row["state"] for row in study.table()] == ["finished", "failed"]
    assert not (study.root / "count.txt").exists()


def test_no_rule_reads_a_run_that_can_no_longer_be_scored(study):
    study.write(extra={"skip": 2})
    study.snakemake()
    (result,) = study.root.glob("results/runs/*/*/*/result.json")
    stored = result.read_bytes()
    study.write(extra={"skip": 2}, trainers={"toy": TOY | {"metrics": {"return": "reward"}}})
    add_rules(study, RULES + COPY)
    for target in ("count.txt", "copy.json"):
        assert "attempt, return, step" in study.snakemake(target, code=1)
        assert not (study.root / target).exists()
    assert [row["state"] for row in study.table()] == ["failed"]
    assert result.read_bytes() == stored


def test_a_rule_reads_its_own_studys_score_of_a_shared_run(study):
    def score(*arguments):
        study.snakemake("copy", *arguments)
        return json.loads((study.root / "copy.json").read_text())["score"]

    study.write()
    trainer = TOY | {"metrics": {"return": "attempt"}}
    study.write("other.yaml", name="other", trainers={"toy": trainer})
    add_rules(study, COPY)
    assert [score(), score("--configfile", "other.yaml"), score()] == [10, 1, 10]


def test_a_rule_in_python_has_a_process_of_its_own(study):
    study.write()
    add_rules(study, IN_PYTHON)
    call = study.start("python", "--config", "seeds=2")
    call.finish()
    process, seeds = json.loads((study.root / "python.json").read_text())
    assert process != call.process.pid
    assert seeds == [0, 1]


def test_rules_may_share_a_pipe(study):
    study.write(extra={"skip": 2})
    add_rules(study, RULES.replace('"count.txt"', 'pipe("count.txt")'))
    add_rules(
        study, COPY.replace("study.results", '"count.txt"').replace("cp {input}", "cat {input} >")
    )
    study.snakemake("copy", "--cores", "2")
    assert (study.root / "copy.json").read_text() == "1\n"


def test_a_rule_may_ask_for_the_cluster(study, slurm):
    study.write(trainers={"toy": TOY})
    rule = """
rule {name}:
    input:
        "results/reports/toy/summary.csv",
    output:
        "{name}.txt",
    {asks}
    shell:
        "echo ${{{{SLURM_JOB_ID:-here}}}} > {{output}}; test {name} != broken"
"""
    for name, asks in ("home", ""), ("away", "localrule: False"), ("broken", "localrule: False"):
        add_rules(study, rule.format(name=name, asks=asks))
    add_rules(study, IN_PYTHON)
    arguments = ["home", "away", "broken", "python", "--profile=profiles/slurm", "--retries", "0"]
    assert "Error in rule broken" in study.snakemake(*arguments, code=1)
    assert (study.root / "python.json").exists()
    assert (study.root / "home.txt").read_text() == "here\n"
    assert (study.root / "away.txt").read_text().strip().isdigit()
    assert not (study.root / "broken.txt").exists()


def test_a_module_is_refused_with_the_line_to_write(study):
    study.write()
    (study.root / "Snakefile").write_text(
        "from rlgrid import WORKFLOW\n"
        "module grid:\n    snakefile: str(WORKFLOW / 'Snakefile')\n"
        "use rule * from grid\n"
    )
    (line,) = [line for line in study.snakemake(code=1).splitlines() if "Error" in line]
    assert 'include: WORKFLOW / "Snakefile"' in line
