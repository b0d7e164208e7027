import math
import random
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import fmean

import pytest

from rlgrid.adaptive.search import Look, Round, Seen, score_of, search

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

    def see(self, look, params):
        chance = random.Random(f"{self.seed} {look}")
        if chance.random() < self.crashes:
            return Seen(None, look.percent)
        score = chance.gauss(-abs(params["x"] - 0.7), self.noise)
        return Seen(score, min(100, math.ceil(look.percent / self.interval) * self.interval))

    def ask(self, budget, seen, drawn):
        given = self.space, budget, self.envs, self.resumes, seen, drawn
        return search(*given, sampler_seed=self.seed)

    def tune(self, budget, seen=None, drawn=None, arriving=list):
        seen, drawn = dict(seen or {}), drawn or {}
        while not (found := self.ask(budget, seen, drawn)).done:
            drawn = dict(enumerate(found.params))
            waiting = [look for look in found.looks if look not in seen]
            assert len({look[:3] for look in waiting}) == len(waiting)
            seen |= {look: self.see(look, drawn[look.trial]) for look in arriving(waiting)}
        return found, seen

    def spent(self, seen):
        paid = {look[:3] if self.resumes else look: seen[look].percent for look in sorted(seen)}
        return sum(paid.values()) / 100 / self.envs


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
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_order_of_arrival_decides_nothing(seed):
    toy, chance = any_toy(seed), random.Random(seed)
    budget = chance.choice([2, 3.5, 8, 13, 25])
    found, seen = toy.tune(budget)
    assert toy.tune(budget, arriving=lambda looks: chance.choices(looks, k=3)) == (found, seen)
    assert found.cost <= budget and toy.spent(seen) <= budget + 1e-9
    for share in (0.5, 0.9, 0.97):
        some = {look: answer for look, answer in seen.items() if chance.random() < share}
        partial = toy.ask(budget, some, {})
        assert set(partial.looks) <= set(found.looks)
        assert partial.params == found.params[: len(partial.params)]
    for crash in (look for look in seen if seen[look].score is None):
        assert crash.trial not in found.ranking
        own = [look for look in seen if look.trial == crash.trial]
        assert max(look.percent for look in own) == crash.percent
        assert max(look.seed for look in own) <= crash.seed + crash.seed % 2


@pytest.mark.parametrize("seed", range(30, 50))
def test_raising_the_budget_ends_as_the_larger_one_would(seed):
    toy, seen, drawn = any_toy(seed), {}, {}
    for budget in (1, 2.5, 4, 10, 11.7, 20):
        found, seen = toy.tune(budget, seen, drawn)
        drawn = dict(enumerate(found.params))
        assert set(found.looks) == set(seen)
    assert (found, seen) == toy.tune(20)


@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("budget", [0.5, 1, 2, 3, 10, 30])
def test_the_plan_is_known_beforehand_and_uses_the_budget(budget, resumes):
    toy = Toy(resumes=resumes)
    found, seen = toy.tune(budget)
    ran = Counter((look.seed + 1, look.percent) for look in seen if look.seed % 2 == 0)
    assert toy.ask(budget, {}, {}).plan == [Round(ran[key], *key) for key in sorted(ran)]
    assert 0.7 * budget <= found.cost == pytest.approx(toy.spent(seen))
    assert found.ranking


@pytest.mark.parametrize("interval", [12.5, 25, 40, 70, 100])
@pytest.mark.parametrize("budget", [1, 3, 10])
def test_coarse_logging_keeps_to_the_budget(interval, budget):
    toy = Toy(interval=interval)
    found, seen = toy.tune(budget)
    assert 0.6 * budget <= toy.spent(seen) <= budget
    assert found.cost == pytest.approx(toy.spent(seen))


@pytest.mark.parametrize("interval", [5.5, 6, 11, 12])
@pytest.mark.parametrize("budget", [1, 4, 13])
def test_a_first_look_that_is_only_just_late_foretells_later_ones(interval, budget):
    assert 0.6 * budget <= Toy(interval=interval).tune(budget)[0].cost <= budget


@pytest.mark.parametrize("late", [0.3, 1.9])
def test_a_small_overshoot_is_paid_for(late):
    class Late(Toy):
        def see(self, look, params):
            return super().see(look, params)._replace(percent=min(100, look.percent + late))

    found, seen = Late().tune(10)[:2]
    trained = {look[:3]: seen[look].percent for look in found.looks}
    assert 8 <= sum(trained.values()) / 100 <= 10


def test_trials_that_log_more_coarsely_than_the_first_are_charged():
    class Uneven(Toy):
        def see(self, look, params):
            return Toy.see(replace(self, interval=25 if look.trial else 1), look, params)

    assert Uneven().spent(Uneven().tune(20)[1]) <= 20


def test_later_trials_learn_and_finalists_get_seeds():
    found, seen = Toy(noise=0.05).tune(30)
    misses = [abs(params["x"] - 0.7) for params in found.params]
    assert fmean(misses[-30:]) < 0.7 * fmean(misses[:12])
    assert misses[found.ranking[0]] < 0.05
    assert Look(found.ranking[0], 0, 2, 100) in seen
    assert sorted(found.merits, key=lambda t: (-found.merits[t], t)) == found.ranking


def test_a_choice_without_order_is_learnt_too():
    class Picky(Toy):
        def see(self, look, params):
            return Seen(params["x"] + 5 * (params["net"] is None), look.percent)

    late = [params for seed in range(5) for params in Picky(seed=seed).tune(20)[0].params[-20:]]
    assert fmean(params["net"] is None for params in late) > 0.5


def test_one_lucky_seed_does_not_win():
    class Lucky(Toy):
        def see(self, look, params):
            return Seen([[9, 0, 0, 0, 0], [5] * 5][params["x"]][look.seed], look.percent)

    found, _ = Lucky({"x": [0, 1]}).tune(10)
    assert found.params[found.ranking[0]] == {"x": 1}


def test_no_scale_of_an_env_changes_the_search():
    class Stretched(Toy):
        def see(self, look, params):
            score, percent = super().see(look, params)
            return Seen(score if look.env else 1e6 * math.exp(30 * score), percent)

    assert Stretched(envs=3, noise=0.2).tune(15)[0] == Toy(envs=3, noise=0.2).tune(15)[0]


def test_a_slow_full_run_holds_up_only_the_extra_seeds():
    toy = Toy()
    found, seen = toy.tune(30)
    first_seeds = {look for look in seen if look.seed == 0}
    for slow in (look for look in first_seeds if look.percent == 100):
        others = {look: answer for look, answer in seen.items() if look != slow}
        assert first_seeds <= set(toy.ask(30, others, dict(enumerate(found.params))).looks)


def test_a_slow_first_look_leaves_the_rest_of_its_wave_to_run():
    toy = Toy()
    _, seen = toy.tune(30)
    del seen[Look(20, 0, 0, 10)]
    assert Look(35, 0, 0, 10) in toy.ask(30, seen, {}).looks


@pytest.mark.parametrize("resumes", [True, False])
def test_with_slots_enough_thirty_runs_take_as_long_as_three(resumes):
    toy, seen, ends, now = Toy(resumes=resumes), {}, {}, 0
    while not (found := toy.ask(30, seen, {})).done:
        trained = {look[:3]: look.percent for look in sorted(seen) if resumes}
        for look in found.looks:
            ends.setdefault(look, now + look.percent - trained.get(look[:3], 0))
        now = min(end for look, end in ends.items() if look not in seen)
        seen |= {k: toy.see(k, found.params[k.trial]) for k, end in ends.items() if end == now}
    assert now <= 10 + 300  # the first look finds out how often the trainer logs


def test_a_start_that_tells_nothing_still_leaves_a_good_winner():
    class Flat(Toy):
        def see(self, look, params):
            return Toy.see(replace(self, noise=100 * (look.percent < 40)), look, params)

    searches = [Flat(seed=seed).tune(15)[0] for seed in range(20)]
    assert fmean(abs(found.params[found.ranking[0]]["x"] - 0.7) for found in searches) < 0.045


def test_a_small_space_is_tried_in_full_and_the_rest_goes_to_seeds():
    found, _ = Toy({"x": [0.7, 0, 0.0], "n": {"int": [1, 2]}, "c": {"log": [3, 3]}}).tune(1000)
    tried = sorted((params["x"], params["n"]) for params in found.params)
    assert tried == [(0, 1), (0, 2), (0.7, 1), (0.7, 2)]
    assert (found.plan[-1], found.cost) == (Round(4, 5, 100), 20)


@pytest.mark.parametrize(
    "axis", [{"uniform": [1, 1.5]}, {"log": [0.9991, 0.9999]}, {"uniform": [-1, 1]}]
)
def test_draws_are_short_distinct_and_inside_their_range(axis):
    ((low, high),) = axis.values()
    values = [params["x"] for params in Toy({"x": axis}).tune(60)[0].params]
    assert len(set(values)) == len(values) > 100
    assert all(low <= value <= high and float(f"{value:.7g}") == value for value in values)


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
from rlgrid.adaptive.search import Look, Seen, search
assert search({SPACE}, 10, 1, True, {{}}, {{}}).looks
assert search({SPACE}, 10, 1, True, {seen}, {dict(enumerate(found.params))}).done
assert not {{"numpy", "scipy", "optuna"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_score_is_the_mean_of_the_end_of_the_curve():
    curve = [(step, float(step)) for step in range(1, 101)]
    assert score_of(curve, 100, noisy_episodes=False) == pytest.approx(90.5)
    assert score_of(curve[:12], 100, noisy_episodes=False) == pytest.approx(11)
    assert score_of(curve[:12], 100, noisy_episodes=True) == pytest.approx(9.5)
    assert score_of([(0, 3.0)], 100, noisy_episodes=True) == 3
