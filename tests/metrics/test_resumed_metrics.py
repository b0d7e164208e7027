"""Steps that a resume repeats appear once, from the later attempt."""

import pytest
from logged_runs import FILES, TEXT_FORMATS, Logged, as_jsonl, rising

from rlgrid.metrics import BeganAgain, earlier_logs

FIRST = [(100, 1.5), (200, 1.5), (206, 1.5), (212, 1.5)]
SECOND = [(203, 2.5), (212, 2.5), (300, 2.5)]
JOINED = FIRST[:2] + SECOND

text_formats = pytest.mark.parametrize("format", TEXT_FORMATS)
all_formats = pytest.mark.parametrize("format", FILES)


@text_formats
@pytest.mark.parametrize(
    "reopening", ["appends", "ends the line", "drops the cut line", "new header"]
)
def test_a_kill_at_any_byte_of_a_line(tmp_path, format, reopening):
    header, write = TEXT_FORMATS[format]
    whole = header + write(FIRST[:-1])
    for cut in range(len(write(FIRST[-1:])) + 1):
        run = Logged(tmp_path / str(cut), format=format)
        run.append(whole + write(FIRST[-1:])[:cut]).resume()
        if reopening == "drops the cut line":
            run.rewrite(whole)
        run.append({"ends the line": "\n", "new header": header}.get(reopening, "") + write(SECOND))
        assert run.points() == JOINED, cut
        assert run.step() == 300


@text_formats
def test_a_rewritten_file_is_taken_as_it_is(tmp_path, format):
    header, write = TEXT_FORMATS[format]
    run = Logged(tmp_path, format=format).append(header + write(FIRST)).resume()
    assert run.rewrite(header + write(JOINED)).points() == JOINED


@text_formats
def test_a_rewritten_file_that_keeps_its_stale_rows(tmp_path, format):
    header, write = TEXT_FORMATS[format]
    run = Logged(tmp_path, format=format).append(header + write(FIRST)).resume()
    assert run.rewrite(header + write([(0, 0), *FIRST, *SECOND])).points() == [(0, 0), *JOINED]


@text_formats
def test_a_deterministic_trainer_writes_the_torn_line_anew(tmp_path, format):
    header, write = TEXT_FORMATS[format]
    run = Logged(tmp_path, format=format).append((header + write(FIRST))[:-3]).resume()
    assert run.rewrite(header + write([*FIRST, (300, 1)])).points() == [*FIRST, (300, 1)]


def test_a_new_file_for_each_attempt_and_one_that_logs_nothing(tmp_path):
    run = Logged(tmp_path, path="*.jsonl").append(as_jsonl(FIRST), "z.jsonl").resume()
    run.append(as_jsonl([(250, 9), (400, 9)]), "m.jsonl").resume().resume()
    run.append(as_jsonl(SECOND), "a.jsonl")
    assert (run.points(), run.curve().last_step) == (JOINED, 300)


def test_writers_that_resume_together_do_not_undo_each_other(tmp_path):
    run = Logged(tmp_path, path="*.jsonl")
    run.append(as_jsonl([(10, 1), (30, 1)]), "a.jsonl").append(as_jsonl([(15, 1)]), "b.jsonl")
    run.resume().append(as_jsonl([(35, 2)]), "a.jsonl")
    run.append(as_jsonl([(40, 2), (20, 2)]), "b.jsonl")
    assert run.points() == [(10, 1), (15, 1), (20, 2), (35, 2), (40, 2)]


def test_a_row_at_step_0_drops_nothing(tmp_path):
    run = Logged(tmp_path).append(as_jsonl(FIRST)).resume()
    assert run.append('{"step": 0, "lr": 0.1}\n' + as_jsonl(SECOND)).points() == JOINED


def test_an_evaluation_at_step_0_of_each_attempt_drops_nothing(tmp_path):
    run = Logged(tmp_path).log(rising(0, 80)).resume().log([(0, 50), *rising(60, 100)])
    assert run.points() == rising(0, 100)


@all_formats
def test_what_a_resumed_trainer_empties_or_deletes_is_kept(tmp_path, format):
    run = Logged(tmp_path, format=format).log(rising(10, 50)).resume()
    run.empty().log(rising(40, 60, plus=1)).resume().resume()
    run.empty().log(rising(70, 100, plus=2))
    assert run.points() == rising(10, 30) + rising(40, 60, plus=1) + rising(70, 100, plus=2)


def test_a_deleted_log_is_kept_only_for_a_path_that_matches_it(tmp_path):
    run = Logged(tmp_path, path="*/*.jsonl").log(rising(10, 50), "a").resume()
    assert run.empty().log(rising(60, 100), "b").points() == rising(10, 100)
    run.settings["path"] = "b/*.jsonl"
    assert run.points() == rising(60, 100)


def test_an_emptied_table_may_lack_its_header(tmp_path):
    run = Logged(tmp_path, format="csv").log(rising(10, 20)).resume()
    assert run.rewrite("30,30\n").points() == rising(10, 30)


def test_no_copy_stays_of_a_log_that_only_grew(tmp_path):
    run = Logged(tmp_path).log(rising(10, 20)).resume().log(rising(30, 40)).resume()
    (copy,) = earlier_logs(tmp_path).glob("*/*")
    assert copy.read_text() == as_jsonl(rising(10, 40))
    assert run.points() == rising(10, 40)


@all_formats
@pytest.mark.parametrize("empties", [False, True])
def test_a_count_that_begins_again_is_refused_unless_it_is_declared(tmp_path, format, empties):
    run = Logged(tmp_path, format=format).log(rising(10, 80)).resume()
    (run.empty() if empties else run).log(rising(10, 100, plus=80))
    with pytest.raises(BeganAgain, match=r"at step 10,.*`metrics.resumed_count: from_zero`"):
        run.curve()
    run.settings["resumed_count"] = "from_zero"
    assert run.points(budget=100) == rising(10, 100)
    run.settings["resumed_count"] = "as_logged"
    assert run.points(budget=100) == rising(10, 100, plus=80)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([(23, 23), (60, 37), (400, 340), (900, 500)], [(420, 420), (920, 500)]),
        ([(10, 0), (20, 0), (30, 0)], [(10, 0), (20, 0), (30, 1), (40, 1)]),
        ([(0, 0), (10, 10)], [(0, 10), (10, 20)]),
        ([], [(10, 90), (20, 100)]),
    ],
    ids=["longer episodes", "sparse rewards", "one row", "rows lost in a buffer"],
)
def test_counts_that_begin_again_less_plainly(tmp_path, first, second):
    with pytest.raises(BeganAgain):
        Logged(tmp_path).log(first).resume().log(second).curve()


def test_a_count_that_begins_again_before_any_return(tmp_path):
    run = Logged(tmp_path).log([(10, None), (20, None)]).resume().log([(10, None), (20, 5)])
    with pytest.raises(BeganAgain):
        run.curve()


@pytest.mark.parametrize(
    ("saved", "second"),
    [(False, rising(10, 100, plus=1)), (True, rising(10, 100)), (True, rising(20, 100, plus=1))],
    ids=["no checkpoint yet", "from scratch with the same seed", "the earliest checkpoint"],
)
def test_honest_ways_back_to_the_start(tmp_path, saved, second):
    run = Logged(tmp_path).log(rising(10, 80)).resume(saved).log(second)
    assert run.points(budget=100) == sorted((dict(rising(10, 80)) | dict(second)).items())


def test_a_resume_is_noted_only_where_its_place_is_inferred(tmp_path):
    def notes(first, second, saved=True, **settings):
        run = Logged(tmp_path / str(len(list(tmp_path.iterdir()))), **settings)
        return " ".join(run.log(first).resume(saved).log(second).curve().notes)

    assert not notes(rising(10, 80), rising(60, 100))
    assert not notes(rising(10, 80), rising(10, 100), saved=False)
    assert "taken to have started over" in notes(rising(10, 80), rising(10, 100))
    assert not notes(rising(10, 80), rising(10, 100), resumed_count="as_logged")
    assert "in the phase" in notes(rising(10, 50) + rising(10, 40), rising(30, 50), phases="add")


def test_a_return_of_undone_training_is_dropped_before_the_next_return_comes(tmp_path):
    run = Logged(tmp_path).log([(10, 1), (50, 1), (92, -1)]).resume()
    assert run.log([(81, None), (90, None), (100, 1)]).points() == [(10, 1), (50, 1), (100, 1)]


def test_a_budget_in_iterations_holds_with_their_scale(tmp_path):
    run = Logged(tmp_path, scale=96).log(rising(1, 60, 1)).resume().log(rising(51, 150, 1))
    assert run.points(budget=100) == [(96 * n, n) for n in range(1, 101)]


def test_a_resume_that_left_no_mark_is_found_by_its_steps(tmp_path):
    run = Logged(tmp_path).resume().log(rising(10, 80)).log(rising(60, 150, plus=1))
    assert run.points(budget=100) == rising(10, 50) + rising(60, 100, plus=1)
    assert "taken for the resume" in run.curve().notes[0]
    with pytest.raises(BeganAgain):
        run.empty().log(rising(10, 80)).log(rising(10, 100, plus=80)).curve()


@pytest.mark.parametrize("row_at_0", [[], [(0, 50)]])
def test_a_resume_without_a_mark_from_an_early_checkpoint(tmp_path, row_at_0):
    run = Logged(tmp_path).resume().log(rising(0, 80) + row_at_0 + rising(30, 100, plus=1))
    assert run.points(budget=100) == rising(0, 20) + rising(30, 100, plus=1)


@pytest.mark.parametrize("trains_whole_budget_again", [False, True])
@pytest.mark.parametrize(
    ("every", "end"),
    [(10, 100), (1, 100), (32, 128), (40, 400), (10, 400), (5, 120)],
    ids=["plain", "dense", "rollout", "frames", "dense frames", "rows within a rollout"],
)
def test_a_resumed_run_equals_its_twin(tmp_path, every, end, trains_whole_budget_again):
    twin = rising(every, end, every)
    rollout = 30 if end == 120 else every
    for checkpoint in range(rollout, end, rollout):
        last = end + checkpoint * trains_whole_budget_again
        run = Logged(tmp_path / str(checkpoint)).log(rising(every, checkpoint + every, every))
        curve = run.resume().log(rising(checkpoint + every, last, every)).curve(budget=100)
        assert (curve.points(), curve.last_step) == (twin, end), checkpoint
        assert bool(curve.notes) == trains_whole_budget_again


@all_formats
def test_the_budget_holds_over_several_resumes_and_before_a_late_divergence(tmp_path, format):
    run = Logged(tmp_path, format=format).log(rising(10, 80)).resume().log(rising(90, 150)).resume()
    assert run.log([*rising(160, 240), (250, float("nan"))]).points(budget=100) == rising(10, 100)
