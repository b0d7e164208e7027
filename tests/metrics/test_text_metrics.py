"""JSON Lines and CSV, as loggers write them and as they go wrong."""

import tracemalloc

import pytest
from logged_runs import TEXT_FORMATS, Logged, as_jsonl, rising
from pydantic import ValidationError

from rlgrid.metrics import LATER_KEYS, MetricsError


@pytest.mark.parametrize(
    "text",
    [
        "step,return\n10,1.5\n20,2\n",
        "step,return\n10,1.5\n20,2",
        'step,note,return\r10,"two\rlines",1.5\r20,,2\r',
        "step,return\r\r\n10,1.5\r\r\n20,2\r\r\n",
        "\ufeffstep,return\r\n10,1.5\r\n\r\n20,2\r\n",
        "A title\n# a note\n# step,return\n10,1.5\n# another\n20,2\n",
        "return\tstep\n1.5\t1e1\n2\t20.0\n",
        "step;return\n10;1.5\n20;2\n",
        '"step", "return"\n10, 1.5\n15, \n20, "2"\n',
        ",step,return,\n0,10,1.5,\n1,20,2,\n",
        'step,note,return\n10,"two\nlines, one ""cell""",1.5\n20,5",2\n',
        b"step,note,return\n10,caf\xe9,1.5\n20,,2\n",
        "step,return\n5,nan\n10,1.5\n12,\n15,NaN\n20,2\n",
        "step,return\n5,None\n10,1.5\n15,n/a\n20,2\n",
        "unit,step,return\nstep,10,1.5\nstep,20,2\n",
        "step,loss\n5,0.1\nreturn,loss,step\n1.5,0.1,10\n2,,20\n",
        "step,loss,return\n5,0.1\n10,0.1,1.5\n20,0.1,2\n",
        "step,return\n10,1\n10,2\n20,2\n30",
    ],
)
def test_csv_in_its_many_forms(tmp_path, text):
    assert Logged(tmp_path, format="csv").append(text).points() == [(10, 1.5), (20, 2)]


def test_torchbeast_names_later_columns_in_another_file(tmp_path):
    run = Logged(tmp_path, "mean_episode_return", format="csv", path="*/logs.csv", step="frames")
    run.append("# _tick,_time,frames\n0,1.0,0\n1,2.0,80,nan\n2,3.0,160,0.5\n", "x/logs.csv")
    run.append("_tick,_time,frames\n_tick,_time,frames,mean_episode_return\n", "x/fields.csv")
    assert run.points() == [(160, 0.5)]


def test_nested_names_a_scaled_step_and_a_success_flag(tmp_path):
    run = Logged(tmp_path, "eval.solved", step="epoch", scale=250)
    run.append('{"config": {"lr": 0.1}}\n\n{"epoch": 1, "eval": {"solved": false}}\n')
    run.append('{"epoch": 2, "eval": {"solved": true}}\n{"epoch": 2.1, "eval": {"solved": null}}')
    assert (run.points(), run.curve().last_step) == ([(250, 0), (500, 1)], 525)


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_other_line_ends_through_a_kill_at_any_byte(tmp_path, format, end):
    header, write = TEXT_FORMATS[format]
    parts = header + write(rising(110, 130)), write([(140, 0)]), write(rising(140, 160))
    first, torn, second = (part.replace("\n", end) for part in parts)
    for cut in range(len(torn) + 1):
        run = Logged(tmp_path / str(cut), format=format).append(first + torn[:cut]).resume()
        assert (run.append(second).points(), run.step()) == (rising(110, 160), 160), cut
    with pytest.raises(MetricsError, match=f"line {8 + bool(header)} of .*: '1,2,3'$"):
        run.append(f"1,2,3{end}more{end}").curve()


def test_a_torn_last_line_is_ignored(tmp_path):
    assert Logged(tmp_path).append(as_jsonl([(1, 5), (2, 66)])[:-3]).points() == [(1, 5)]


def test_writers_merge_by_step(tmp_path):
    run = Logged(tmp_path, path="actor-*/log.jsonl")
    run.append(as_jsonl([(30, 3), (10, 1)]), "actor-0/log.jsonl")
    run.append(as_jsonl([(20, 2), (30, 5)]), "actor-1/log.jsonl")
    assert run.points() == [(10, 1), (20, 2), (30, 4)]


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("jsonl", '{"step": 1, "returns": 2}\n', r"metrics.return.*mean 'returns'.*returns, step"),
        ("jsonl", '{"frame": 1, "return": 2}\n', r"'step' \(`metrics.step`\).*frame, return"),
        ("jsonl", '{"step": 1, "return": 2}\n[3]\n', "line 2 of metrics.jsonl is not a JSON"),
        ("jsonl", '{"step": 1, "return": [2]}\n', r"metrics.jsonl: 'return'.*\[2\].*no number"),
        ("jsonl", '{"step": 1e30, "return": 2}\n', "too large for a step"),
        ("jsonl", '{"step": 1, "return": 2}\n{"return": 3}\n', "follows step 1 has no 'step'"),
        ("jsonl", "", "hold no rows"),
        ("csv", "frames,return\n1,2\n", r"metrics.csv .*`metrics.step`.*found: frames, return$"),
        ("csv", "step,reward\n1,2\n", r"`metrics.return`.*found: reward, step$"),
        ("csv", "step,return\n1,2\n2,3,5\n", "line 3 of metrics.csv has 3 cells under 2"),
        ("csv", "step;return\n1;2,5\n", "'2,5', which is no number"),
        ("csv", 'step,return\n1,2\n2,"3\n3,4\n', "line 3 of metrics.csv opens a quote"),
    ],
)
def test_mistakes_name_the_file_the_key_and_the_cause(tmp_path, format, text, message):
    run = Logged(tmp_path, format=format).append(text)
    with pytest.raises(MetricsError, match=message):
        run.curve()
    assert run.step() in (0, 1)


def test_a_wrong_path_lists_what_was_written(tmp_path):
    with pytest.raises(MetricsError, match=r"no \*tfevents\* in work/.*It wrote: out/log.txt"):
        Logged(tmp_path, format="tensorboard").append("", "out/log.txt").curve()


@pytest.mark.parametrize("path", ["/tmp/log.csv", "../*/log.csv", "{work_dir}/log.csv"])
def test_a_path_outside_the_run_is_refused(tmp_path, path):
    with pytest.raises(ValidationError, match="inside the run's work/"):
        Logged(tmp_path, path=path)


def test_a_long_cell(tmp_path):
    run = Logged(tmp_path, format="csv").append(f"step,note,return\n1,{'x' * 200_000},5\n")
    assert run.points() == [(1, 5)]


@pytest.mark.parametrize("text", ["1,7,2.5\n2,7,3\n", "# a note\n1.0e+00 7 2.5\n2.0e+00 7 3\n"])
def test_a_key_names_the_columns_of_a_file_without_a_header(tmp_path, text):
    with pytest.raises(MetricsError, match=r"no header line, `metrics\.columns`"):
        Logged(tmp_path, format="csv").append(text).curve()
    run = Logged(tmp_path, format="csv", columns=["step", "loss", "return"])
    assert (run.points(), run.step()) == ([(1, 2.5), (2, 3)], 2)
    with pytest.raises(ValidationError, match="`columns` lacks 'return'"):
        Logged(tmp_path, format="csv", columns=["step", "reward"])


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize("resumes_there", [False, True])
def test_nul_bytes_anywhere_cost_only_the_rows_under_them(tmp_path, format, resumes_there):
    header, write = TEXT_FORMATS[format]
    rows = rising(110, 300)
    before, cut, after = header + write(rows[:8]), write(rows[8:10]), write(rows[10:])
    for at in range(len(cut) // 2 + 1):
        run = Logged(tmp_path / str(at), format=format).append(before + cut[:at] + "\0" * 4096)
        (run.resume() if resumes_there else run.append(cut[len(cut) // 2 + at :])).append(after)
        assert set(rows[:8] + rows[10:]) <= set(run.points()) <= set(rows), at
        assert f"NUL bytes in metrics.{format}" in run.curve().notes[0]


@pytest.mark.parametrize(
    ("format", "opening", "filler"),
    [("jsonl", '{"a": "', "x"), ("csv", "2,", "x"), ("csv", '2,"', "x" * 999 + "\n")],
    ids=["jsonl", "csv", "open quote"],
)
def test_a_huge_row_is_refused_without_being_loaded(tmp_path, format, opening, filler):
    run = Logged(tmp_path, format=format).log([(1, 5)])
    run.append(opening + filler * (17 * 2**20 // len(filler)))
    with (tmp_path / run.settings["path"]).open("ab") as file:
        file.truncate(200 * 2**20)
    tracemalloc.start()
    try:
        with pytest.raises(MetricsError, match=rf"line \d of metrics.{format} .* than 16 MiB"):
            run.curve()
        assert run.step() <= 1
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_keys_that_a_stored_run_lacks_have_the_study_files_defaults(tmp_path):
    assert LATER_KEYS.items() <= Logged(tmp_path).settings.items()
