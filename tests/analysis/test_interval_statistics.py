"""The statistics against scipy's, and against their definitions."""

import numpy as np
import pytest
from scipy import stats

from rlgrid.analysis.curves import as_curve, by_time, thin
from rlgrid.analysis.stats import calibrated, percentile
from rlgrid.runs.scale import Scale


@pytest.fixture(params=[calibrated, percentile], ids=["calibrated", "percentile"])
def statistics(request):
    return request.param


def by_definition(*envs, axis=-1):
    pooled = np.concatenate(envs, axis=axis)
    means = np.array([env.mean(axis=axis) for env in envs])
    gap = 1 - np.minimum(pooled, 1).mean(axis=axis)
    iqm = stats.trim_mean(pooled, 0.25, axis=axis)
    return np.array([iqm, means.mean(axis=0), np.median(means, axis=0), gap])


@pytest.mark.parametrize("seed", range(12))
def test_values_follow_the_definitions(statistics, seed):
    random = np.random.default_rng(seed)
    scores = list(random.normal(0.7, 1, random.integers(1, 8, size=2)).round(seed % 3))
    found = [estimate.value for estimate in statistics.aggregates(scores).values()]
    assert found == pytest.approx(by_definition(*scores), abs=1e-12)


@pytest.mark.parametrize("shape", [(1, 20), (6, 5), (20, 10)])
def test_percentile_intervals_agree_with_scipys_stratified_bootstrap(shape):
    random = np.random.default_rng(1)
    scores = list(random.lognormal(random.normal(size=(shape[0], 1)), 0.5, shape))
    theirs = stats.bootstrap(scores, by_definition, method="percentile", rng=2).confidence_interval
    for ours, low, high in zip(percentile.aggregates(scores).values(), *theirs, strict=True):
        assert ours[1:] == pytest.approx((low, high), abs=0.06 * (high - low) + 1e-12)


def test_both_methods_give_the_same_values_on_uneven_envs():
    random = np.random.default_rng(0)
    for _ in range(10):
        scores = [random.normal(size=size) for size in random.integers(1, 9, size=4)]
        ours, theirs = (method.aggregates(scores).values() for method in (calibrated, percentile))
        assert [e.value for e in ours] == pytest.approx([e.value for e in theirs], abs=1e-12)


def test_the_calibrated_mean_of_one_env_has_students_interval():
    scores = np.random.default_rng(0).normal(0.5, 0.3, 15)
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert calibrated.env_aggregates(scores)["mean"][1:] == pytest.approx(expected)
    assert calibrated.mean_curve(scores[:, None])[0, 1:] == pytest.approx(expected)


@pytest.mark.parametrize(("envs", "seeds"), [(1, 3), (1, 10), (10, 3), (10, 5)])
@pytest.mark.parametrize("failing", [0, 0.3])
def test_calibrated_intervals_hold_the_truth(envs, seeds, failing):
    random = np.random.default_rng(0)
    population = random.lognormal(np.linspace(-0.7, 0, envs)[:, None], 0.3, (envs, 2000))
    population *= np.where(random.random(population.shape) < failing, 0.2, 1)
    found = calibrated.aggregates([random.choice(env, (300, seeds)) for env in population])
    for (_, low, high), truth in zip(found.values(), by_definition(*population), strict=True):
        assert np.mean((low <= truth) & (truth <= high)) >= 0.88


@pytest.mark.parametrize(
    ("envs", "seeds", "failing"), [(1, 3, 0.5), (1, 10, 0.1), (10, 5, 0.3), (20, 3, 0.9)]
)
def test_calibrated_intervals_allow_for_runs_that_fail_outright(envs, seeds, failing):
    random = np.random.default_rng(0)
    population = np.where(np.arange(1000) < 1000 * failing, 0.05, np.full((envs, 1), 0.9))
    population += random.normal(0, 0.02, population.shape)
    found = calibrated.aggregates([random.choice(env, (300, seeds)) for env in population])
    for (_, low, high), truth in zip(found.values(), by_definition(*population), strict=True):
        assert np.mean((low <= truth) & (truth <= high)) >= 0.88


@pytest.mark.parametrize("shared", [0.2, 1])
def test_intervals_across_envs_allow_for_a_seeds_luck(shared):
    random = np.random.default_rng(0)

    def draw():
        own, common = random.normal(size=(12, 400, 5)), random.normal(size=(400, 5))
        return 0.5 + 0.2 * (shared**0.5 * common + (1 - shared) ** 0.5 * own)

    found = [calibrated.aggregates(draw())[name] for name in ("iqm", "mean", "median")]
    found += [calibrated.improvement(draw(), draw()), *calibrated.profile(draw(), np.array([0.5]))]
    found += [calibrated.iqm_difference(draw() + 0.5, draw())]
    for _, low, high in found:
        assert np.mean((low <= 0.5) & (high >= 0.5)) >= 0.88


def test_a_seed_that_an_env_lacks_changes_no_value(statistics):
    scores, others = np.random.default_rng(0).normal(size=(2, 4, 5))
    scores[0, 1] = scores[2, 4] = others[1, 0] = np.nan

    def values(ours, theirs):
        pairs = statistics.iqm_difference(ours, theirs), statistics.improvement(ours, theirs)
        found = [*statistics.aggregates(ours).values(), *pairs]
        assert all(estimate.low < estimate.high for estimate in found)
        return [estimate.value for estimate in found]

    ragged = ([env[~np.isnan(env)] for env in table] for table in (scores, others))
    assert values(scores, others) == pytest.approx(values(*ragged))


@pytest.mark.parametrize(("envs", "seeds"), [(1, 3), (10, 5)])
def test_bounded_statistics_keep_their_bounds_and_a_width(envs, seeds):
    solved, poor = [np.full(seeds, 1.5)] * envs, [np.linspace(0, 0.5, seeds)] * envs
    [none, everyone] = calibrated.profile(solved, np.array([2, 1]))
    for value, low, high in [calibrated.improvement(solved, poor), everyone]:
        assert 0 < low < 0.95 and value == high == 1
    for value, low, high in [calibrated.aggregates(solved)["optimality_gap"], none]:
        assert value == low == 0 and 0.05 < high < 1


@pytest.mark.parametrize(
    ("scores", "references", "worst"),
    [
        ([105, 105], None, 0),
        ([-150, -200], None, -400),
        ([0, 500], None, -5),
        ([0, 0], None, -1),
        ([30, 80], (10, 110), 10),
        ([10, -20], (10, 110), -21),
        ([10, 90], (100, 0), 100),
        ([10, 130], (100, 0), 131),
        ([], (100, 0), 100),
    ],
)
def test_the_worst_outcome_is_worse_than_every_score(scores, references, worst):
    assert Scale.of(references).worst(scores) == worst


def test_an_env_with_more_seeds_weighs_no_more(statistics):
    found = statistics.aggregates([np.zeros(2), np.ones(14)])
    assert [estimate.value for estimate in found.values()] == pytest.approx([0.5] * 4)


def test_tied_scores_have_an_interval_and_one_seed_has_none(statistics):
    found = statistics.env_aggregates(np.array([0.0, 0, 1, 1, 1]))
    assert all(estimate.high > estimate.low for estimate in found.values())
    assert found["median"].value == 1
    assert not statistics.iqm([np.array([0.3])]).has_interval
    assert not statistics.iqm([np.array([0.3]), np.array([0.1, 0.9])]).has_interval
    assert not statistics.improvement([np.array([0.3])], [np.array([0.1, 0.9])]).has_interval


def test_the_median_of_one_env_is_that_of_its_seeds(statistics):
    assert statistics.env_aggregates(np.array([9.0, 1, 2, 4]))["median"].value == 3


def test_neither_the_order_of_seeds_nor_the_cache_changes_an_interval(statistics):
    scores = np.random.default_rng(0).normal(size=(3, 6))
    before = statistics.aggregates(list(scores))
    percentile._counts.cache_clear()
    after = statistics.aggregates(list(scores[:, ::-1]))
    assert np.allclose(list(after.values()), list(before.values()), rtol=0, atol=1e-12)


def test_more_seeds_than_a_byte_can_count(statistics):
    scores = np.random.default_rng(0).normal(size=300)
    found = statistics.env_aggregates(scores)
    assert found["median"].value == np.median(scores)
    assert found["mean"].high - found["mean"].low == pytest.approx(3.92 * stats.sem(scores), 0.05)


def test_improvement_is_mann_whitneys_u_averaged_over_envs(statistics):
    random = np.random.default_rng(0)
    first, second = ([random.integers(4, size=n) / 1 for n in ns] for ns in [(3, 7), (5, 2)])
    pairs = zip(first, second, strict=True)
    chances = [stats.mannwhitneyu(a, b).statistic / (len(a) * len(b)) for a, b in pairs]
    assert statistics.improvement(first, second).value == pytest.approx(np.mean(chances))


def test_two_models_are_resampled_apart(statistics):
    scores = [np.arange(8.0)]
    lead, chance = statistics.iqm_difference(scores, scores), statistics.improvement(scores, scores)
    assert lead.low < -1 < 1 < lead.high
    assert chance.low < 0.3 < 0.7 < chance.high


def test_a_profile_counts_the_runs_strictly_above(statistics):
    found = statistics.profile([np.array([0.0, 1]), np.array([1.0, 2, 2, 3])], np.arange(-1, 4))
    assert [estimate.value for estimate in found] == pytest.approx([1, 0.75, 0.375, 0.125, 0])


def test_a_long_curve_is_averaged_and_keeps_its_ends():
    steps = np.arange(100_001)
    short = thin(np.column_stack([steps, steps % 2]), 1000)
    assert (len(short), short[0, 0], short[-1, 0]) == (1000, 0, 100_000)
    assert short[1:, 1] == pytest.approx(0.5, abs=0.01)


def test_wall_time_follows_the_pace_and_ends_with_it():
    curve = as_curve([(50, 1), (150, 2), (300, 3)])
    assert by_time(curve, [(0, 0), (10, 100), (50, 200)]).tolist() == [[5, 1], [30, 2]]
