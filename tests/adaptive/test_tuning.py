"""Tuning and added seeds, through real calls."""

import json
import shutil
from collections import Counter

import hill
import pytest
from ruamel.yaml import YAML

import rlgrid
from harness import StudyFolder, wait_until
from rlgrid.files import fingerprint, write_json
from rlgrid.nested import merge
from rlgrid.runs.scoring import scoring_settings
from rlgrid.study import load_study

REPORT = "results/reports/toy"
OWN_RULE = """
rule listed:
    input: study.expand("results/runs/{env}/{model}/{seed}-{hash}/result.json")
    output: "listed.txt"
    shell: "echo {input} > {output}"

rule unrelated:
    output: touch("unrelated.txt")

onsuccess:
    open("hooks.txt", "a").write("success ")
onerror:
    open("hooks.txt", "a").write("error ")
"""


def add_own_rules(study):
    with (study.root / "Snakefile").open("a") as file:
        file.write(OWN_RULE)


def steps_asked(study):
    return sum(int(row["steps"]) for row in hill.trials(study))


LOGS_ZERO = """echo '{"step": 20, "return": 0}' > metrics.jsonl"""
FLAT = {"command": ["sh", "-c", LOGS_ZERO, "{seed}", "{params}"]}


def test_one_call_tunes_and_reports_only_the_winner_on_fresh_seeds(study):
    space = hill.SPACE | {"fate": ["fine", "good", "crash", "diverge"]}
    hill.write(study, budget=6, space=space, seeds=2, params={"fate": "fine"})
    add_own_rules(study)
    assert "0.0 of 6 full runs spent" in study.snakemake("-n")
    study.snakemake("unrelated")
    study.snakemake("--omit-from", "train")
    assert not study.events("start")

    output = study.snakemake("all", "listed")
    trials, winner = hill.trials(study), hill.winner(study)
    states = {(row["params"]["fate"], row["state"]) for row in trials}
    assert {("crash", "failed"), ("diverge", "diverged")} <= states
    assert "has lost: RuntimeError: this config cannot work" in output
    assert winner["fate"] in ("fine", "good")
    assert steps_asked(study) <= 6 * 20
    assert min(int(row["steps"]) for row in trials) < 20
    runs = study.table()
    assert [(row["seed"], json.loads(row["params"])) for row in runs] == [
        ("0", winner),
        ("1", winner),
    ]
    assert not {"0", "1"} & {row["seed"] for row in trials}
    listed = (study.root / "listed.txt").read_text().split()
    assert listed == [f"{row['path']}/result.json" for row in runs]
    assert (study.root / "hooks.txt").read_text() == "success success "
    page = (study.root / REPORT / "index.html").read_text()
    assert "this config cannot work" in page.partition("The trials of m, best first")[2]
    assert ">diverged</button>" in page and "crashed or diverged</td>" not in page
    assert 'id="missing"' not in page and ">Trials</td>" in page.partition('id="compute"')[2]
    assert (study.root / REPORT / "figures/tuning-m.pdf").exists()
    assert len(rlgrid.load(study.root).trials().query("chosen and lr > 0")) >= 1

    starts = len(study.events("start"))
    assert "Tuned m: trial" in study.rlgrid("status")
    assert "results/runs" not in study.rlgrid("gc", "--yes")
    assert "Nothing to train" in study.snakemake()
    best = study.rlgrid("best")
    pasted = YAML(typ="safe").load(best[best.index("models:") :])
    assert pasted == {"models": {"m": {"params": winner}}}
    hill.write(study, seeds=2, **pasted)
    assert "Nothing to train" in study.snakemake()
    assert len(study.events("start")) == starts
    assert not (study.root / REPORT / "trials.csv").exists()


def test_the_defaults_stay_unless_beaten_and_a_new_search_says_what_it_may_replace(study):
    hill.write(study, budget=4, space={"width": [1, 5]}, params={"noise": 0})
    output = study.snakemake()
    assert "trial 0 won, with the defaults" in output and "last winner" not in output
    assert [json.loads(row["params"]) for row in study.table()] == [{"noise": 0}]
    stays = "Chosen on 2 seeds. The model&#39;s own params stay, as no trial beat them on more than"
    assert stays in (study.root / REPORT / "index.html").read_text()
    assert "last winner" not in study.snakemake("-n")

    hill.write(study, budget=4, space={"lr": [0.01]}, params={"noise": 0})
    warning = "This call may replace the last winner of m (the defaults)"
    assert warning in study.snakemake("-n")
    output = study.snakemake()
    assert output.index(warning) < output.index("(trial 1)")
    assert "own params on 2 of 2, with a mean return of 1.75 against 0.875" in output


def test_a_full_disk_keeps_the_search_open_and_refused_params_cost_nothing(study):
    space = {"fate": ["fine", "save", "refuse"]}
    hill.write(study, budget=3, space=space, params={"fate": "fine"})
    (study.root / "full").touch()
    assert "the machine's fault" in study.snakemake("--retries", "0", code=1)
    (study.root / "full").unlink()
    assert "(2.0 of 3 full runs spent; 3 trials, 1 of them lost)" in study.snakemake()
    assert hill.winner(study) == {"fate": "save"}


@pytest.mark.slow
def test_a_search_that_has_learnt_nothing_says_so(study):
    hill.write(study, budget=3, space={"fate": ["refuse", "crash"]}, params={"fate": "fine"})
    closing = study.snakemake().rpartition("Tuned m")[2]
    assert "2 of its 3 trials crashed" in closing and "do not fit together" in closing
    assert "A hampered tuning" in (study.root / "results/reports/toy/index.html").read_text()

    hill.write(study, budget=2, space={"unused": [1, 2]}, trainer=FLAT)
    assert "All trials scored the same" in study.snakemake()


def test_a_lack_of_memory_counts_against_a_trial_only_in_a_second_call(study):
    hill.write(study, budget=2, space={"fate": ["fine", "starve"]}, params={"fate": "fine"})
    assert "The trial loses if a later call fails so too" in study.snakemake(code=1)
    assert "has lost: MemoryError" in study.snakemake()


def test_a_search_of_an_earlier_release_keeps_its_winner_only_if_it_had_ended(study):
    hill.write(study, space={"lr": [0.01, 1]})
    [tuning] = load_study(study.root / "config.yaml").tunings
    run = tuning.trial(0, tuning.space, 0, 0)
    settings = [[(run.id, None, scoring_settings(run))], [1], True]
    name = fingerprint(json.dumps(settings, sort_keys=True))[:12]
    params, look = [{"lr": 1}], [0, 0, 0, 100]
    ended = {"params": params, "looks": [look], "cost": 1, "plan": [[1, 1, 100]]}
    ended |= {"ranking": [0], "merits": {0: 0.5}, "done": True}
    scores = [[look, [tuning.trial(0, params[0], 0, 0).id, 1.0, 100]]]
    stored = {"format": 2, "params": params, "scores": scores, "ended": [[3, ended]]}
    ledger = study.root / f"results/tuning/{name}-0.json"
    write_json(ledger, stored | {"ended": []})
    assert "starts anew" in study.rlgrid("status")
    assert "starts anew" in study.snakemake("--dry-run")

    write_json(ledger, stored)
    output = study.snakemake()
    assert "starts anew" not in output
    assert "won, with lr=1 " in output and "not tried by the earlier release" in output
    assert len(study.events("start")) == 1  # the winner's run


def test_a_larger_budget_goes_on_and_slots_change_nothing(study, tmp_path):
    hill.write(study, budget=2)
    study.snakemake("--cores", "1")
    smaller = {(row["trial"], row["seed"]): int(row["steps"]) for row in hill.trials(study)}
    hill.write(study, budget=4)
    study.snakemake("--cores", "1")
    larger = {(row["trial"], row["seed"]): int(row["steps"]) for row in hill.trials(study)}
    assert all(larger[run] >= steps for run, steps in smaller.items())
    assert steps_asked(study) <= 4 * 20
    # This trainer may run to its end before it can be held, but it never begins again.
    assert set(Counter(e["run"] for e in study.events("start") if not e["step"]).values()) == {1}

    straight = StudyFolder(tmp_path / "straight")
    hill.write(straight, budget=4)
    straight.snakemake("--cores", "6")
    assert hill.trials(straight) == hill.trials(study)


@pytest.mark.parametrize("resume", ["continue", "restart"])
def test_a_trial_is_held_and_goes_on_as_its_trainer_can(study, resume):
    """The toy waits at step 50, so a trial that was not held would never end."""
    tune = {"space": {"gain": [1, 2, 3]}, "budget": 3}
    toy = json.loads(json.dumps(hill.HILL).replace("hill_", "toy_")) | {"resume": resume}
    study.write(steps=100, params={"gate": 50}, models={"m": {"tune": tune}}, trainers={"toy": toy})
    driver = study.start()

    def waits_for_a_whole_run():
        assert driver.process.poll() is None, driver.output
        return any(json.loads(f.read_text())["hold"] == 100 for f in runs_json())

    def runs_json():
        return study.root.glob("results/runs/*/*/*/run.json")

    wait_until(waits_for_a_whole_run)
    assert study.events("saved")
    assert not study.events("end")
    study.open_gate()
    driver.finish()
    assert hill.winner(study)["gain"] == 3
    assert any(start["step"] for start in study.events("start")) == (resume == "continue")
    assert "gain=3 lies at the high edge" in (study.root / REPORT / "index.html").read_text()


def test_a_cost_is_tuned_downwards_for_each_env(study):
    costs = hill.HILL | {"metrics": {"also": ["cost"]}}
    report = {"rank_by": "cost", "lower_is_better": ["cost"]}
    settings = {"envs": ["A", "Large"], "report": report, "tune": {"per_env": True}}
    hill.write(study, budget=2, space={"lr": [0.01, 1]}, trainer=costs, **settings)
    study.snakemake()
    assert [json.loads(row["params"]) for row in study.table()] == [{"lr": 1}] * 2

    best = study.rlgrid("best")
    file = json.loads((study.root / "config.yaml").read_text())
    study.write(**merge(file, YAML(typ="safe").load(best[best.index("overrides:") :])))
    assert "Nothing to train" in study.snakemake()


def test_trials_that_all_crash_are_tried_again_by_the_next_call(study):
    hill.write(study, budget=3, space={"lr": [0.01, 1]}, params={"fate": "crash"})
    add_own_rules(study)
    output = study.snakemake(code=1)
    assert "every trial has crashed or diverged" in output
    assert (study.root / "hooks.txt").read_text() == "error "
    page = (study.root / REPORT / "index.html").read_text()
    failures = page.partition('id="missing"')[2].partition("</table>")[0]
    assert "(trial 0) seed 10101</button>" in failures and "this config cannot work" in failures
    assert "No tuning has a winner yet" in study.rlgrid("best", code=1)

    script = study.root / "hill_trainer.py"
    script.write_text(script.read_text().replace('== "crash"', '== "never"'))
    study.snakemake()
    assert hill.winner(study)["lr"] == 0.01


def test_an_edit_tunes_anew_and_going_back_trains_nothing(study):
    hill.write(study, budget=2, space={"lr": [0.01, 1]}, params={"lr": 1})
    study.snakemake()
    script = study.root / "hill_trainer.py"
    script.write_text((before := script.read_text()).replace("lr) + 2)", "lr))"))
    assert "They train again" in study.snakemake()
    assert hill.winner(study) == {"lr": 1}
    script.write_text(before)
    assert "Nothing to train" in study.snakemake()
    assert hill.winner(study) == {"lr": 0.01}

    for folder in study.folders():  # the decision outlives the trials' folders
        if not folder.name.startswith("0-"):
            shutil.rmtree(folder)
    assert "Nothing to train" in study.snakemake()
    shutil.rmtree(study.root / "results/runs")  # but it does not outlive the code
    script.write_text(before.replace("lr) + 2)", "lr) + 0.1)"))
    study.snakemake()
    assert hill.winner(study) == {"lr": 1}


def test_a_trial_that_is_reset_gets_another_chance_and_gc_spares_the_last_winner(study):
    tune = {"space": {"lr": [0.01, 1]}, "budget": 3}
    models = {name: {"algo": "same", "tune": tune} for name in "mn"}
    hill.write(study, models=models, params={"lr": 1})
    study.snakemake()
    assert study.rlgrid("status").count("won, with lr=0.01") == 2

    [ledger] = (f for f in study.root.glob("results/tuning/*") if "A/m/" in f.read_text())
    stored = json.loads(ledger.read_text())
    best = stored["params"].index({"lr": 0.01})
    for look, entry in stored["scores"]:  # as if a passing fault had failed the better one
        entry[1] = None if look[0] == best else entry[1]
    ledger.write_text(json.dumps(stored | {"ended": []}))
    assert "won, with lr=1 " in study.snakemake()

    study.rlgrid("reset", f"m (trial {best})")
    study.rlgrid("gc", "--yes")
    assert list(study.root.glob("results/runs/A/m/0-*/result.json"))
    study.snakemake()
    assert study.rlgrid("status").count("won, with lr=0.01") == 2


def test_seeds_are_added_until_it_is_decided_and_the_loser_gets_no_more(study):
    models = {"a": {}, "b": {"params": {"bonus": 1e-4}}, "poor": {"params": {"bonus": -0.9}}}
    hill.write(study, models=models, seeds={"min": 5, "max": 6}, steps=2)
    add_own_rules(study)
    assert len(study.status()) == 15
    study.snakemake("all", "listed")
    seeds = Counter(row["model"] for row in study.table())
    assert seeds["a"] == seeds["b"] == 6 > seeds["poor"]
    assert len(study.events("start")) == seeds.total()
    assert len((study.root / "listed.txt").read_text().split()) == seeds.total()
    assert "Nothing to train" in study.snakemake()


def test_a_round_of_seeds_is_not_decided_on_a_stale_evaluation(study):
    judge = study.root / "judge.py"
    judge.write_text(
        "import json, sys\n"
        "algo, seed, _, output = sys.argv[1:]\n"
        "score = int(seed) / 100 + 10 * (algo == 'a')\n"
        "json.dump({'returns': [score]}, open(output, 'w'))\n"
    )
    trainer = hill.HILL | {"files": "metrics.jsonl"}
    trainer["evaluate"] = "python -S {root}/judge.py {algo} {seed} {episodes} {output}"
    ranking = {"evaluations": {"judged": {"episodes": 1}}, "report": {"rank_by": "judged"}}
    settings = {"models": ["a", "b"], "seeds": {"min": 5, "max": 6}, "steps": 2, **ranking}
    hill.write(study, trainer=trainer, **settings)
    study.snakemake()
    assert len(study.table()) == 10
    judge.write_text(judge.read_text().replace("10 *", "0.001 *"))
    assert "undecided" in study.snakemake()
    assert len(study.table()) == 12
