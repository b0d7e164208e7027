"""What is built, from which seed, and what its card says."""

import math
import re
import shlex

import pytest
from huggingface_hub import ModelCard
from huggingface_hub.utils import validate_repo_id
from markdown_it import MarkdownIt
from publish_harness import COMMIT, LOGS_ONLY, PLAYER, bench  # noqa: F401

from rlgrid import UserError, tracking
from rlgrid.study import load_study

# ruff: noqa: F811


def reward(card):
    return ModelCard(card).data.eval_results[0].metric_value


def test_the_best_seed_is_chosen_on_some_episodes_and_reported_from_others(bench):
    models = {0: [1, 30], 1: [9, 20], 2: [5, 40]}
    output = bench.write(seeds=3).finish(lambda run: models[run.seed]).publish()
    assert bench.files()["model.json"] == b"[9, 20]"
    card = bench.card()
    assert reward(card) == "20.00 +/- 1.00"
    assert "| 0 | 30.00 +/- 1.00 | 1.00 | 100.00 |" in card
    assert "| 1 (published) | 20.00 +/- 1.00 | 9.00 | 101.00 |" in card
    assert "| **Mean of 3 seeds** | **30.00 +/- 10.00** |" in card
    assert f"git checkout {COMMIT}" in card
    assert "hf auth login" in output and "results/publish/s/s-m-A" in output


def test_the_best_seeds_own_score_is_told_from_the_mean_of_all(bench):
    bench.write(LOGS_ONLY, seeds=3).finish(score=lambda run: [10, 60, 20][run.seed])
    assert "seed 1, with 60.00; all seeds 30.00 +/- 26.46" in " ".join(bench.publish().split())


@pytest.mark.parametrize("trainer", [{}, LOGS_ONLY])
def test_an_extra_metric_chooses_in_its_direction_and_never_a_diverged_seed(bench, trainer):
    trainer = trainer | {"metrics": {"also": {"cost": "c"}}}
    bench.write(trainer, seeds=3, report={"rank_by": "cost", "lower_is_better": "cost"})
    bench.finish(score=lambda run: [math.nan, 1, 2][run.seed], logged=lambda run: {"c": run.seed})
    bench.publish()
    card = bench.card()
    assert bench.files()["model.json"] == b"[1, 10]"
    assert "lowest cost, which comes from the training logs" in card
    rows = [line for line in card.splitlines() if line.startswith("|")]
    assert "| cost |" in rows[0] and len({row.count("|") for row in rows}) == 1

    bench.write(trainer | {"metrics": {"also": {"cost": "d"}}}, seeds=3, report={"rank_by": "cost"})
    assert "needs the cost of seed 1: The trainer logged no numbers as 'd'" in bench.publish(
        succeeds=False
    )


def test_an_evaluation_chooses_the_seed(bench):
    models = {0: [1, 30], 1: [9, 20], 2: [5, 40]}
    bench.write(seeds=3, evaluations={"held": {"episodes": 4}}, report={"rank_by": "held"})
    bench.finish(lambda run: models[run.seed]).publish()
    assert "| 2 (published) | 40.00 +/- 1.00 | 22.50 | 102.00 |" in bench.card()
    assert "highest held, the mean return of 4 episodes" in bench.card()


def test_only_listed_files_leave_a_run(bench):
    bench.write().finish(files={"extra/a/b.txt": b"b", "replay_buffer.pkl": b"big"}).publish()
    ours = {"README.md", "curve.png", "replay.mp4", "rlgrid-manifest.json"}
    assert bench.files().keys() == ours | {"model.json", "extra/a/b.txt"}


def test_without_evaluate_the_card_gives_the_mean_of_the_logs_and_says_so(bench):
    bench.write(LOGS_ONLY, seeds=3).finish().publish()
    card = bench.card()
    assert reward(card) == "101.00 +/- 1.00"
    assert "were not evaluated" in card and "resh episodes" not in card
    assert "| 2 (published) | 102.00 |" in card


def test_cards_follow_a_change_and_its_revert(bench):
    bench.write(params={"lr": 1}).finish(files={"extra/old": b"x"}).publish()
    first = bench.files()
    bench.write(params={"lr": 2}, envs=["A", "B"]).finish(lambda run: [0, 50]).publish()
    assert "lr: 2" in bench.card() and "extra/old" not in bench.files()
    bench.write(params={"lr": 1}).publish()
    assert bench.files() == first and bench.repos() == ["s-m-A"]
    bench.write(params={"lr": 3}).publish(succeeds=False)
    assert bench.files() == first


def test_one_failure_stops_no_other_group(bench):
    models = {"A": "broken", "B": None, "C": [0, 0]}
    bench.write(envs=list(models)).finish(lambda run: models[run.env])
    output = bench.publish(succeeds=False)
    assert bench.repos() == ["s-m-C"]
    assert "m on A is not published: `evaluate` of seed 0 exited with code 1: the model" in output
    assert "m on B is not published. Seeds not finished: 0." in output
    assert "does not load" in (bench.root / re.search(r"See (\S+)", output)[1]).read_text()


def test_a_group_waits_for_all_seeds_unless_finished_only(bench):
    bench.write(LOGS_ONLY, seeds=3).finish(lambda run: None if run.seed == 1 else [])
    bench.publish(succeeds=False)
    assert bench.repos() == []
    bench.write(LOGS_ONLY, seeds=3, envs=["A", "B"], publish={"finished_only": True}).publish()
    assert bench.repos() == ["s-m-A"]
    assert "had not finished, and are left out: 1." in bench.card()


def test_a_diverged_seed_is_shown_but_never_chosen(bench):
    bench.write(seeds=2).finish(lambda run: [[math.nan] * 2, [-5, -5]][run.seed]).publish()
    assert reward(bench.card()) == "-5.00 +/- 1.00"
    assert "| 0 | diverged |" in bench.card()
    assert "| **Mean of 2 seeds** | **-7.50 +/- 3.54** |" in bench.card()


def test_a_seed_that_diverged_in_training_needs_no_model_and_is_never_published(bench):
    bench.write(seeds=3).finish(score=lambda run: [30, math.nan, math.nan][run.seed])
    next(bench.root.glob("results/runs/*/*/1-*/work/model.json")).unlink()
    bench.publish()
    assert bench.files()["model.json"] == b"[0, 10]"
    assert bench.played() == ["evaluate", "video"]
    assert "**2 of 3 seeds diverged.**" in bench.card()


@pytest.mark.parametrize("trainer", [LOGS_ONLY, {"video": None}])
def test_where_less_is_better_the_least_is_best_and_diverging_costs_most(bench, trainer):
    costs = [50, 10, 90, math.nan]
    bench.write(trainer, seeds=4, normalize={"A": [100, 0]})
    bench.finish(lambda run: [costs[run.seed]] * 2, score=lambda run: costs[run.seed]).publish()
    assert bench.files()["model.json"] == b"[10, 10]"
    assert "| **Mean of 4 seeds** | **62.50 +/- " in bench.card()
    assert "less is better" in bench.card()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"returns": [1]}, "gave 1 returns for 20 episodes"),
        ({"returns": ["1"] * 20}, "returns.0"),
        ({"returns": [1] * 20, "success": [1]}, "gave 1 values of 'success' for 20 episodes"),
        ({"return": 1}, "wrote something unexpected"),
        ([math.nan, math.nan], "they all diverged"),
    ],
)
def test_a_bad_evaluation_is_explained(bench, model, message):
    assert message in bench.write().finish(lambda run: model).publish(succeeds=False)


def test_a_command_that_hangs_is_stopped(bench):
    bench.write(publish={"timeout": "0.2s"}).finish(lambda run: "slow")
    assert "took longer than publish.timeout" in bench.publish(succeeds=False)


@pytest.mark.parametrize("video", ["no-such-renderer {output}", "true {output}", "touch {output}"])
def test_without_a_renderer_the_card_has_no_dead_link(bench, video):
    assert "gets no video" in bench.write({"video": video}).finish().publish()
    assert "replay.mp4" not in bench.card()
    assert set(re.findall(r"\]\((.*?)\)", bench.card())) <= bench.files().keys()


def test_filters(bench):
    bench.write(
        LOGS_ONLY,
        envs=["A1", "A2", "more", "C"],
        suites={"more": {"envs": ["B"]}},
        models={"m": {"tags": ["v1", "final"]}, "n": {"tags": "v1"}},
        publish={"tags": ["v1", "final"], "envs": ["A*", "more"], "exclude_envs": "A2"},
    )
    bench.finish().publish()
    assert bench.repos() == ["s-m-A1", "s-m-B"]


def test_names_stay_text_and_give_distinct_valid_repositories(bench):
    odd = "<b>*x*</b> | `$(id)` {{ 1 }}\n```\n# [a](b)"
    envs = ["ALE/Pong-v5", "ALE-Pong-v5", odd, "x" * 200]
    bench.write(LOGS_ONLY, envs=envs, params={"note": "```"}, sweep={"lr": [0.1]})
    bench.finish().publish()
    cards = {ModelCard(bench.card(repo)).data.tags[0]: bench.card(repo) for repo in bench.repos()}
    assert cards.keys() == set(envs)
    for repo in bench.repos():
        validate_repo_id(f"ada/{repo}")
    tokens = MarkdownIt().parse(ModelCard(cards[odd]).text)
    assert [part.content for part in tokens[1].children] == [
        f"m[lr=0.1] on {' '.join(odd.split())}"
    ]
    assert [token.info for token in tokens if token.type == "fence"] == ["python", "yaml", "sh"]


def test_the_command_to_reproduce_gives_the_same_runs(bench):
    bench.write(LOGS_ONLY, ["params={a: 1e-5, b: 'x y'}"], envs=["A", "B"], seeds=2)
    bench.finish().publish()
    command = re.search(r"^snakemake --config (.*)", bench.card(study="s-scratch"), re.M)[1]
    again = load_study(bench.root / "config.yaml", shlex.split(command))
    assert [run.id for run in again.runs] == [r.id for r in bench.study.runs if r.env == "A"]


def test_links_and_licence(bench, monkeypatch):
    pages = {"wandb": "https://wandb.example/e/p/runs/1", "mlflow": "http://tracker.lab:5000/1"}
    monkeypatch.setattr(tracking, "links", lambda folder: pages)
    bench.write(LOGS_ONLY, publish={"report_url": "https://example.org/a(1)", "license": "mit"})
    bench.finish().publish()
    card = bench.card()
    assert f"[W&B]({pages['wandb']})" in card and "tracker.lab" not in card
    assert "[report](https://example.org/a%281%29)" in card
    assert ModelCard(card).data.license == "mit"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trainer": {"evaluate": PLAYER + " {episode}"}}, "t.evaluate: .*Did you mean 'episodes'"),
        ({"trainer": {"video": "record"}}, "t.video: the command needs {output}"),
        ({"trainer": {"files": "../run.json"}}, "t.files: .* is not inside"),
        ({"publish": {"exclude_envs": "a*b"}}, "publish.exclude_envs: .* matches no env"),
        ({"publish": {"tags": "none"}}, "publish: .* leave no run"),
        ({"publish": {"repo": "{algo}"}}, "publish.repo: unknown placeholder"),
        ({"envs": ["A", "a"]}, "m on A and m on a would share"),
    ],
)
def test_mistakes_are_found_before_training(bench, settings, message):
    with pytest.raises(UserError, match=rf"config.yaml(:\d+)?: .*{message}"):
        bench.write(**settings).check()
