"""When a lead is decided: on drawn populations, on the ones that mislead, and in the report."""

import numpy as np
import pytest
from made_up_runs import TRAINER, MadeUpStudy
from populations import BELL, Population, play, random_population

from rlgrid.analysis import leads
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.page.answer import answer
from rlgrid.analysis.report import ReportWriter
from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.estimates import Estimate
from rlgrid.analysis.stats.lead import Lead, seeds_for_one_env
from rlgrid.analysis.stats.standard_errors import TAIL, TrimmedMean
from rlgrid.analysis.text import with_interval
from rlgrid.study.seed_rounds import SeedRounds


def normal(envs, shared=0.0):
    return Population(np.tile(0.5 + 0.2 * BELL, (envs, 1)), np.full((envs, 1), shared))


def with_floors(shared):
    """Five of seven envs always score 0."""
    population = normal(7, shared)
    population.scores[:5] = 0
    return population


def with_quiet_envs(shared):
    """Twenty of 26 envs sit near 0 or 1, with a little noise of their own."""
    population = normal(26, shared)
    population.scores[:20] = np.arange(20)[:, None] % 2 + 0.005 * BELL
    population.sharing[:20] = 0
    return population


def lead_rate(population, studies, *design, **settings):
    random = np.random.default_rng(0)
    named = [play(population, random, *design, **settings)[0] for _ in range(studies)]
    return np.mean([model is not None for model in named])


def compare(made):
    return Analysis(made.study, made.statuses(), made.report, store=False).main


@pytest.mark.parametrize(("shared", "most"), [(False, 0.06), (True, 0.09)])
@pytest.mark.parametrize(
    ("choices", "variants", "studies"),
    [([2, 3, 4, 5, 10], 1, 800), ([3, 5], 6, 200), ([(3, 10), (5, 14)], 1, 250)],
    ids=["plain", "sweep", "rounds"],
)
def test_equal_models_seldom_get_a_lead_on_drawn_populations(
    shared, most, choices, variants, studies
):
    random, named = np.random.default_rng(1), []
    for _ in range(studies):
        population = random_population(random, random.choice([1, 3, 8, 20]), shared)
        named.append(play(population, random, choices[random.integers(len(choices))], variants)[0])
    assert np.mean([model is not None for model in named]) <= most


@pytest.mark.parametrize(
    "population",
    [with_floors(0), with_floors(1), normal(8, 0.5), normal(26, 0.2), with_quiet_envs(0.5)],
    ids=["floors", "floors and shared seeds", "8 envs share", "26 envs share", "6 of 26 share"],
)
def test_neither_floors_nor_shared_seeds_make_a_lead(population):
    assert lead_rate(population, 300, 5) <= 0.08


def test_a_steady_model_is_not_ahead_of_a_noisy_one_with_the_same_centre():
    random, clear = np.random.default_rng(0), []
    for _ in range(300):
        pair = [TrimmedMean(random.normal(0.5, sd, (8, n))) for sd, n in [(0.01, 10), (0.2, 3)]]
        clear.append(Lead(*pair).is_decided or Lead(*pair[::-1]).is_decided)
    assert np.mean(clear) <= 0.08


@pytest.mark.parametrize(("envs", "seeds", "lift", "least"), [(1, 5, 2, 0.45), (8, 5, 0.7, 0.62)])
def test_a_real_lead_is_found(envs, seeds, lift, least):
    assert lead_rate(normal(envs), 150, seeds, lift=lift) >= least


def test_variants_far_above_or_below_the_rival_hide_no_lead():
    noise = np.random.default_rng(0).normal(size=(13, 1, 5))
    levels = [0, 12, *[10] * 5, *[-50] * 6]
    rival, *variants = (TrimmedMean(n + level) for n, level in zip(noise, levels, strict=True))
    assert Lead(variants[0], rival, variants).is_decided


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("envs", [1, 2, 3])
def test_the_seeds_that_are_asked_for_do_decide_a_wide_lead(envs, rounds):
    tail = leads.tail(SeedRounds(3, 10, {}, settled=False)) if rounds else TAIL

    def lead(seeds):
        ours, theirs = np.random.default_rng(0).normal(size=(2, envs, seeds))
        return Lead(TrimmedMean(ours + 1000), TrimmedMean(theirs), tail=tail)

    needed = lead(1).seeds_needed()
    assert lead(needed).is_decided and not lead(needed - 1).is_decided
    assert envs > 1 or needed == seeds_for_one_env(tail) == 4 + rounds


def test_only_our_model_can_get_more_seeds_than_a_published_one_has():
    ours, theirs = TrimmedMean([np.array([5.0, 6])]), TrimmedMean([np.array([0.0, 1])])
    assert Lead(ours, theirs).seeds_needed((False, True)) == 9
    assert Lead(ours, theirs).seeds_needed((True, True)) is None


def test_no_interval_of_a_difference_collapses():
    random, same = np.random.default_rng(0), np.ones((3, 5))
    floors = [with_floors(0).draw(random, 3) for _ in range(400)]
    found = calibrated.iqm_difference(np.stack(floors[:200], 1), np.stack(floors[200:], 1))
    assert np.mean((found.low < 0) & (found.high > 0)) >= 0.9
    for lead in 0, 0.5:
        value, low, high = calibrated.iqm_difference(same + lead, same)
        assert low < value - 0.005 < value + 0.005 < high and (low > 0) == bool(lead)


def test_seeds_are_matched_across_envs_though_some_runs_are_missing(tmp_path):
    made = MadeUpStudy(tmp_path, envs=list("ABCDEF"), models=["m", "n"], seeds=4)
    luck = {"m": [40, 70, 50, 60], "n": [80, 50, 75, 65]}

    def score(run):
        is_missing = run.seed == "ABCDEF".index(run.env)
        return None if is_missing else luck[run.model][run.seed] + ord(run.env) % 3

    made.finish_all(score)
    title, detail = answer(compare(made), str)
    assert "not clearly ahead" in title and "a seed's luck carrying across envs" in detail
    assert "the intervals of m, n treat each seed as one sample" in captions(made)


@pytest.mark.parametrize(("name", "top"), [("success", 1), ("goal", 1), ("win_percent", 100)])
def test_the_intervals_of_a_rate_stay_within_its_range(tmp_path, name, top):
    trainers = {"t": TRAINER | {"metrics": {"kind": "eval", "also": [name]}}}
    made = MadeUpStudy(tmp_path, envs=["A", "B"], models=["m", "n"], seeds=3, trainers=trainers)
    made.also = lambda run, step: {name: top * ((run.seed == 0) == (run.model == "m"))}
    made.finish_all(lambda run: np.nan if run.seed == 1 and name != "goal" else run.seed)
    comparison = Analysis(made.study, made.statuses(), made.report, False).comparisons[name]
    for scope in comparison.overall, *comparison.envs:
        for row in scope.rows.values():
            assert all(0 <= low < high <= 1 for _, low, high in row.normalized.values())
            assert all(0 <= low < high <= top for _, low, high in row.raw.values())
    band = comparison.mean_curve("A", comparison.evidence.curves("A", "m"), 10)
    assert (band[:, 2].min(), band[:, 3].max()) == (0, top)
    _, low, high = comparison.difference(comparison.envs[0], "n", "m", TAIL)
    assert -top <= low < high <= top


def test_low_scores_on_a_wide_scale_are_no_rate(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=3, normalize={"A": [0, 1000]})
    made.finish_all(lambda run: run.seed / 4)
    assert compare(made).envs[0].rows["m"].raw["mean"].high > 500


@pytest.mark.parametrize("number", [-200, 1])
def test_one_number_without_a_scale_has_no_interval(tmp_path, number):
    made = MadeUpStudy(tmp_path, seeds=3)
    for run in made.study.runs:
        made.finish(run, [(0, number), (100, number)])
    mean = compare(made).envs[0].rows["m"].raw["mean"]
    assert mean.value == number and not mean.has_interval
    assert compare(made).overall.rows["m"].normalized["mean"].high > 0.1
    assert "minimum width" not in captions(made)


def test_the_table_says_why_close_scores_have_a_wide_interval(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=5, normalize={"A": [-1200, -150]})
    made.finish_all(lambda run: -152 + run.seed)
    captions(made)
    table = (made.report / "envs.md").read_text()
    assert "[-537" in table
    assert "With as few as 5 runs, intervals have a minimum width" in table


def captions(made):
    ReportWriter(made.study, made.statuses(), made.report).write_tables()
    return (made.report / "table.md").read_text()


def test_seeds_that_are_copies_decide_nothing(tmp_path):
    made = MadeUpStudy(tmp_path, envs=["A", "B"], models=["m", "n"], seeds=5)
    for run in made.study.runs:
        noise = np.random.default_rng(list(f"{run.env}{run.model}".encode())).normal(size=20)
        made.finish(run, list(enumerate(noise + 9 * (run.model == "n"))))
    title, _ = answer(comparison := compare(made), str)
    assert title == "n scores highest, but its lead cannot be judged"
    assert not comparison.is_ahead(comparison.envs[0], "n", "m")
    assert "copies of each other" in captions(made)


def test_the_headline_says_when_the_mean_favours_the_other_model(tmp_path):
    envs = dict.fromkeys("ABCDE", (0, 1))
    made = MadeUpStudy(tmp_path, envs=list(envs), normalize=envs, models=["m", "n"], seeds=6)
    made.finish_all(
        lambda run: (4 + run.seed / 9) / 1e4 if run.model == "m" else 1 * (run.env == "A")
    )
    title, detail = answer(compare(made), str)
    assert title == "m is ahead of n; by the mean, n is ahead"
    assert "By the mean, n leads by 0.199" in detail


@pytest.mark.parametrize("models", ["mn", "nm"])
def test_the_mean_speaks_where_the_iqms_are_level(tmp_path, models):
    made = MadeUpStudy(tmp_path, envs=list("ABCDE"), models=list(models), seeds=6)
    made.finish_all(lambda run: 1 * (run.model == "n" and run.env == "A"))
    assert answer(compare(made), str).title.endswith("are level; by the mean, n is ahead")


def test_a_third_models_skip_hides_no_defeat(tmp_path):
    skip = {"when": {"env": "B", "model": "o"}, "skip": True}
    made = MadeUpStudy(tmp_path, envs=["A", "B"], models=list("mno"), seeds=5, overrides=[skip])
    levels = {("A", "m"): 60, ("A", "n"): 50, ("B", "n"): 90}
    made.finish_all(lambda run: levels.get((run.env, run.model), 0) + run.seed)
    title, detail = answer(compare(made), str)
    assert "not clearly ahead of n" in title and "With B included, the lead is -" in detail


def test_few_seeds_that_share_their_luck_may_all_have_missed_a_failure():
    scores = np.tile([0.88, 0.9, 0.92], (8, 1))
    assert calibrated.aggregates(scores)["mean"].low < 0.5


def test_captions_say_when_models_are_scored_differently(tmp_path):
    trainers = {"t": TRAINER, "other": TRAINER | {"metrics": {"kind": "train"}}}
    made = MadeUpStudy(tmp_path, models={"m": {}, "n": {"trainer": "other"}}, trainers=trainers)
    for run in made.study.runs:
        made.finish(run, [(0, 0), (100 if run.model == "m" else 1000, 1)])
    text = captions(made)
    assert "different numbers of steps" in text and "others in evaluation" in text


def test_large_scores_get_the_digits_that_tell_them_apart():
    assert with_interval(Estimate(1e9 + 296, 1e9 + 250, 1e9 + 340)).startswith("1.0000003e+09 [1.0")
