import math
import random
import subprocess
import sys
from dataclasses import dataclass, field, replace
from statistics import fmean

import pytest

from rlgrid.adaptive.halving.search import search
from rlgrid.adaptive.method import CheckScore, SearchTask, TrialCheck, runs_spent
from rlgrid.adaptive.trials import recent_mean
from rlgrid.runs import faults
from rlgrid.runs.records import Attempt
from rlgrid.runs.trials import is_out_of_tries

SPACE = {"x": {"uniform": [0, 1]}, "rate": {"log": [1e-5, 1e-1]}, "net": ["a", [64, 64], None]}


@dataclass
class Toy:
    """A trainer that does best at x = 0.7."""

    space: dict = field(default_factory=lambda: SPACE)
    envs: int = 1
    resumes: bool = True
    interval: float = 1  # between logged points, in percents
    noise: float = 0
    crashes: float = 0
    seed: int = 0
    own: dict | None = None

    def height(self, check, params):
        return -abs(params["x"] - 0.7)

    def see(self, check, params):
        chance = random.Random(f"{self.seed} {tuple(check)}")
        if chance.random() < self.crashes:
            return CheckScore(None, check.percent)
        score = chance.gauss(self.height(check, params), self.noise)
        stop = min(100, math.ceil(check.percent / self.interval) * self.interval)
        return CheckScore(score, stop, self.interval * (self.interval > check.percent))

    def task(self, budget):
        return SearchTask(self.space, budget, self.envs, self.resumes, self.own, self.seed)

    def ask(self, budget, seen, drawn):
        return search(self.task(budget), seen, drawn)

    def tune(self, budget, seen=None, drawn=None, arriving=list):
        seen, drawn = dict(seen or {}), drawn or {}
        while not (found := self.ask(budget, seen, drawn)).done:
            drawn = dict(enumerate(found.params))
            waiting = [check for check in found.checks if check not in seen]
            assert len({check.run_key for check in waiting}) == len(waiting)
            seen |= {check: self.see(check, drawn[check.trial]) for check in arriving(waiting)}
        return found, seen

    def spent(self, found, seen):
        stops = ((check, seen[check].percent) for check in found.checks)
        return runs_spent(self.task(math.inf), stops)

    def winner(self, budget):
        found, _ = self.tune(budget)
        return found.params[found.ranking[0]]


def any_toy(seed):
    chance = random.Random(seed)
    return Toy(
        space=chance.choice([SPACE, SPACE, {"x": [0.1, 0.5, 0.9], "n": {"int": [1, 3]}}]),
        envs=chance.choice([1, 2]),
        resumes=chance.random() < 0.6,
        interval=chance.choice([1, 1, 5, 25, 100 / 3, 50, 100]),
        noise=0.2,
        crashes=chance.choice([0, 0.1, 0.4]),
        seed=seed,
        own=chance.choice([None, {"x": 0.5}, {"x": 0.5, "n": 1}]),
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_order_of_arrival_decides_nothing(seed):
    toy, chance = any_toy(seed), random.Random(seed)
    budget = chance.choice([2, 3.5, 8, 13, 25])
    found, seen = toy.tune(budget)
    assert toy.tune(budget, arriving=lambda checks: chance.choices(checks, k=3)) == (found, seen)
    assert toy.spent(found, seen) <= budget + 1e-9
    for share in (0.5, 0.9, 0.97):
        some = {check: answer for check, answer in seen.items() if chance.random() < share}
        partial = toy.ask(budget, some, {})
        assert set(partial.checks) <= set(found.checks)
        assert partial.params == found.params[: len(partial.params)]
    for crash in (check for check in seen if seen[check].score is None):
        assert crash.trial not in found.ranking
        own = [check for check in seen if check.trial == crash.trial]
        assert max((check.seed, check.percent) for check in own) == (crash.seed, crash.percent)


@pytest.mark.parametrize("seed", range(30, 50))
def test_raising_the_budget_ends_as_the_larger_one_would(seed):
    toy, seen, drawn = any_toy(seed), {}, {}
    for budget in (1, 2.5, 4, 10, 11.7, 20, 35):
        found, seen = toy.tune(budget, seen, drawn)
        drawn |= enumerate(found.params)
        assert found == toy.tune(budget)[0]
    assert toy.tune(10, seen, drawn)[0] == toy.tune(10)[0]


@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("interval", [1, 5.5, 12, 25, 40, 70, 100])
def test_the_budget_is_used_and_kept_however_rarely_the_trainer_logs(interval, resumes):
    toy = Toy(interval=interval, resumes=resumes, own={"x": 0.1})
    for budget in (1, 2, 3, 4, 6, 13, 30):
        found, seen = toy.tune(budget)
        assert budget - 1.5 < toy.spent(found, seen) <= budget + 1e-9
        assert TrialCheck(found.ranking[0], 0, 0, 100) in seen


def test_trials_that_log_more_coarsely_than_the_first_are_charged():
    class Uneven(Toy):
        def see(self, check, params):
            return Toy.see(replace(self, interval=25 if check.trial else 1), check, params)

    assert Uneven().spent(*Uneven().tune(20)) <= 20


@pytest.mark.parametrize("seed", range(50, 80))
def test_the_own_params_are_never_cut_and_lose_only_on_several_seeds(seed):
    toy = replace(any_toy(seed), own={"x": 0.6}, crashes=0, envs=1)
    found, seen = toy.tune(random.Random(seed).choice([4, 5, 7, 10, 25]))
    assert found.params[0] == toy.own and TrialCheck(0, 0, 0, 100) in seen
    if winner := found.ranking[0]:
        finals = [check for check in seen if check.trial == winner and check.percent == 100]
        wins = sum(seen[check].score > seen[check._replace(trial=0)].score for check in finals)
        assert found.evidence.wins == wins >= max(2, len(finals) / 2)


@pytest.mark.parametrize("budget", [1, 4, 10, 30])
def test_the_own_params_stay_though_they_start_slowly_and_have_one_bad_seed(budget):
    class Slow(Toy):
        def height(self, check, params):
            return params["x"] if params else 9 * (check.percent == 100 and check.seed > 0)

    assert Slow(own={}).winner(budget) == {}


@pytest.mark.parametrize("budget", [2, 2.5, 3, 4, 4.5])
@pytest.mark.parametrize("interval", [2, 20, 50])
def test_a_small_budget_tries_more_than_the_own_params(budget, interval):
    found, _ = Toy(resumes=False, interval=interval, own={"x": -5}).tune(budget)
    assert found.ranking[0] != 0


def test_the_own_params_stay_in_a_tie_and_are_not_drawn_again():
    class Level(Toy):
        def height(self, check, params):
            return 1

    found, _ = Level({"x": [1, 2, 3]}, own={"x": 2}).tune(20)
    assert found.ranking[0] == 0
    assert sorted(params["x"] for params in found.params) == [1, 2, 3]


@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("budget", [6, 10, 30])
def test_ties_are_not_cut(budget, resumes):
    class Sparse(Toy):
        def height(self, check, params):
            return super().height(check, params) * (check.percent > 60)

    found, seen = Sparse(resumes=resumes, own={"x": 0}).tune(budget)
    assert all(TrialCheck(trial, 0, 0, 100) in seen for trial in range(len(found.params)))
    assert len(found.params) >= 0.5 * budget


def test_ties_that_the_budget_cannot_take_on_are_counted():
    class Plateau(Toy):
        def height(self, check, params):
            return super().height(check, params) * (check.percent != 50)

    found, seen = Plateau().tune(6)
    left = {k.trial for k in seen if k.percent == 50} - {k.trial for k in seen if k.percent == 100}
    assert found.evidence.tied == len(left) > 0


@pytest.mark.parametrize("resumes", [True, False])
def test_cutting_ceases_where_early_scores_mislead(resumes):
    class Bloomer(Toy):
        def height(self, check, params):
            return params["x"] if check.percent == 100 else -params["x"]

    for seed in range(5):
        found, _ = Bloomer(resumes=resumes, seed=seed, own={"x": 0.5}).tune(15)
        assert found.evidence.unpredictive
        assert found.params[found.ranking[0]]["x"] > 0.85
    assert not Toy(resumes=resumes).tune(15)[0].evidence.unpredictive


def test_refused_settings_cost_nothing():
    class Fussy(Toy):
        def see(self, check, params):
            return super().see(check, params) if params.get("net") == "a" else CheckScore(None, 0)

    found, seen = Fussy(own={}).tune(10)
    assert 9 < Fussy().spent(found, seen) <= 10
    assert len(found.ranking) >= len(Toy().tune(10)[0].ranking) - 2


def test_a_first_score_from_far_past_the_end_cannot_win():
    class Overlong(Toy):
        def see(self, check, params):
            return CheckScore(9, 100, late=300) if params["x"] else CheckScore(1, check.percent)

    found, _ = Overlong({"x": [0, 1]}).tune(4)
    assert (found.params[found.ranking[0]], found.evidence.overshot) == ({"x": 0}, 1)


def test_later_trials_learn_and_finalists_get_seeds():
    found, seen = Toy(noise=0.05).tune(30)
    misses = [abs(params["x"] - 0.7) for params in found.params]
    assert fmean(misses[-30:]) < 0.7 * fmean(misses[:12])
    assert misses[found.ranking[0]] < 0.05
    assert TrialCheck(found.ranking[0], 0, 2, 100) in seen


def test_a_choice_without_order_is_learnt_too():
    class Picky(Toy):
        def see(self, check, params):
            return CheckScore(params["x"] + 5 * (params["net"] is None), check.percent)

    late = [params for seed in range(5) for params in Picky(seed=seed).tune(20)[0].params[-20:]]
    assert fmean(params["net"] is None for params in late) > 0.5


def test_one_lucky_seed_does_not_win():
    class Lucky(Toy):
        def see(self, check, params):
            return CheckScore([[9, 0, 0, 0, 0], [5] * 5][params["x"]][check.seed], check.percent)

    found, _ = Lucky({"x": [0, 1]}).tune(10)
    assert found.params[found.ranking[0]] == {"x": 1}


def test_no_scale_of_an_env_changes_the_search():
    class Stretched(Toy):
        def see(self, check, params):
            score, *steps = super().see(check, params)
            return CheckScore(score if check.env else 1e6 * math.exp(30 * score), *steps)

    assert Stretched(envs=3, noise=0.2).tune(15)[0] == Toy(envs=3, noise=0.2).tune(15)[0]


def test_a_start_that_tells_nothing_still_leaves_a_good_winner():
    class Flat(Toy):
        def see(self, check, params):
            return Toy.see(replace(self, noise=100 * (check.percent < 40)), check, params)

    searches = [Flat(seed=seed).tune(15)[0] for seed in range(20)]
    assert fmean(abs(found.params[found.ranking[0]]["x"] - 0.7) for found in searches) < 0.045


def test_a_small_space_is_tried_in_full_and_the_rest_goes_to_seeds():
    found, seen = Toy({"x": [0.7, 0, 0.0], "n": {"int": [1, 2]}, "c": {"log": [3, 3]}}).tune(1000)
    tried = sorted((params["x"], params["n"]) for params in found.params)
    assert tried == [(0, 1), (0, 2), (0.7, 1), (0.7, 2)]
    assert {(check.seed, check.percent) for check in seen} == {(n, 100) for n in range(5)}
    assert len(seen) == 20


@pytest.mark.parametrize(
    "axis", [{"uniform": [1, 1.5]}, {"log": [0.9991, 0.9999]}, {"uniform": [-1, 1]}]
)
def test_draws_are_short_distinct_and_inside_their_range(axis):
    ((low, high),) = axis.values()
    values = [params["x"] for params in Toy({"x": axis}).tune(60)[0].params]
    assert len(set(values)) == len(values) > 50
    assert all(low <= value <= high and float(f"{value:.7g}") == value for value in values)


def test_log_int_gives_each_order_of_magnitude_its_share():
    def values(high, budget):
        found, _ = Toy({"x": [0.7], "n": {"log_int": [1, high]}}).tune(budget)
        return sorted(params["n"] for params in found.params)

    drawn = values(10_000, 30)
    assert all(type(n) is int and 1 <= n <= 10_000 for n in drawn)
    assert 20 < drawn[len(drawn) // 2] < 500
    assert values(6, 30) == [1, 2, 3, 4, 5, 6]


def test_a_search_whose_trials_all_crash_ends_early_without_a_winner():
    found, _ = Toy(crashes=1).tune(100)
    assert (found.ranking, len(found.params)) == ([], 30)


def test_params_that_were_written_down_win_over_new_draws():
    mine = {"x": 0.7, "rate": 0.01, "net": "a"}
    found, _ = Toy().tune(10, drawn={2: mine})
    assert found.params[2] == mine and found.ranking[0] == 2


def test_first_draws_and_replays_import_nothing_heavy():
    found, seen = Toy().tune(10)
    code = f"""
import sys
from rlgrid.adaptive.halving.search import search
from rlgrid.adaptive.method import TrialCheck, SearchTask, CheckScore
task = SearchTask({SPACE}, 10, 1, True)
assert search(task, {{}}, {{}}).checks
assert search(task, {seen}, {dict(enumerate(found.params))}).done
assert not {{"numpy", "scipy", "optuna"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("gap", [1, 50, 100, 450])
def test_a_score_is_the_same_however_often_and_far_a_trial_logs(gap):
    curve = [(step, step / 10) for step in range(gap, 2000, gap)]
    assert recent_mean(curve, 1000) == 87.5
    assert recent_mean([(step, 0.1) for step, _ in curve], 333) == 0.1


@pytest.mark.parametrize(
    ("error", "counts"),
    [
        ("RuntimeError: Found no NVIDIA driver on your system", False),
        ("OSError: [Errno 107] Transport endpoint is not connected", False),
        ("OSError: [Errno 113] No route to host", False),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", True),
        ("TypeError: got an unexpected positional argument", True),
    ],
)
def test_only_a_failure_that_may_be_the_trials_own_uses_up_its_tries(tmp_path, error, counts):
    (log := tmp_path / "log").write_text(error)
    fault = faults.of_exit(1, error, log)
    attempts = [Attempt(n, "token", "", {}, outcome="failed", fault=fault) for n in (1, 2, 3)]
    assert is_out_of_tries(attempts) == counts
