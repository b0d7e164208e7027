"""What the page holds, and what it must not."""

import base64
import json
import re
import zlib
from unittest.mock import patch

import numpy as np
import pytest
from made_up_runs import TRAINER, MadeUpStudy

from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.page.explorer_lines import CACHE, pack
from rlgrid.analysis.report import ReportWriter
from rlgrid.analysis.style import Style
from rlgrid.credentials import Secrets, holds_secret, masked
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.log_ends import MARGIN, end_of

HUB_TOKEN = "hf_" + "SECRET" * 6


def page_of(made):
    """Without figures, and with its files and then its runs unpacked."""
    page = made.write_without_figures()
    runs, *files = re.findall('<script type="text/plain".*?>(.*?)<', page)
    *files, runs = (zlib.decompress(base64.b64decode(each)).decode() for each in [*files, runs])
    return "".join([*files, page, runs])


def test_no_secret_is_in_the_page(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "s3cret-of-the-call")
    made = MadeUpStudy(
        tmp_path,
        envs=[HUB_TOKEN],  # so it is in each command
        models={
            "m": {"params": {"password": "s3cret"}, "sweep": {"token": ["s3cret-a", "s3cret-b"]}}
        },
        trainers={"t": TRAINER | {"environ": {"DB_PASSWORD": "s3cret-of-the-trainer"}}},
        seeds=2,
    )
    made.finish_all(lambda run: None if run.seed else 1.0)
    for run in made.study.runs:
        if run.seed:
            made.fail(run, "refused s3cret-of-the-call")
        log = RunFolder(tmp_path, run.id).log(1)
        log.parent.mkdir(exist_ok=True)
        log.write_text("with s3cret-of-the-trainer and s3cret-\x1b[0mof-the-call.")
    page = page_of(made)
    assert "s3cret" not in page and HUB_TOKEN not in page
    for words in ["with HIDDEN and HIDDEN.", "refused HIDDEN", "train --env HIDDEN --seed 0"]:
        assert words in page


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("train --api-key abcdefgh --seed 1", "train --api-key HIDDEN --seed 1"),
        ("{'wandb_key': 'abc def', 'n': 1}", "{'wandb_key': 'HIDDEN', 'n': 1}"),
        ("AWS_SECRET_ACCESS_KEY=abc/def", "AWS_SECRET_ACCESS_KEY=HIDDEN"),
        ("GET https://me:pw@host/x", "GET https://HIDDEN@host/x"),
        ("Authorization: Bearer abcdefghijklm", "Authorization: Bearer HIDDEN"),
        (
            "a\n-----BEGIN RSA PRIVATE KEY-----\nxy\n-----END RSA PRIVATE KEY-----\nb",
            "a\nHIDDEN\nb",
        ),
        ("xy\n-----END PRIVATE KEY-----\nb", "HIDDEN\nb"),
        ("OPENAI_KEY=sk-proj-" + "Ab" * 20, "OPENAI_KEY=HIDDEN"),
        ("COMET_KEY=9fA3kQ7zLm2Xc8Vb1Nn4Ts", "COMET_KEY=HIDDEN"),
        ("GROQ_API_KEY_BACKUP=gsk_9fA3kQ7zLm2Xc8Vb1N", "GROQ_API_KEY_BACKUP=HIDDEN"),
        ("--token_hf 9fA3kQ7zLm2Xc8Vb1N --token_dim 64", "--token_hf HIDDEN --token_dim 64"),
        ("https://host/a?sv=1&sig=9fA3kQ7zLm2Xc8Vb1N", "https://host/a?sv=1&sig=HIDDEN"),
        ("https://hooks.slack.com/services/T0000/B0000/abcdefghijkl", "https://HIDDEN"),
        ("key_file=/tmp/9fa3kq7zlm2xc8vb1n keys=[obs,goal] sigma=0.12345678901234567", None),
        ("{'Cookie': 'session=abc; id=1', 'n': 1}", "{'Cookie': 'HIDDEN', 'n': 1}"),
        ("curl -s -u alice:pw https://host", "curl -s -u alice:HIDDEN https://host"),
        (f"https://host/bot7312345678:{'Ab' * 17}/send", "https://host/botHIDDEN/send"),
        ("python -u train.py:main; docker run --user 1000:1000 cookie: none", None),
        ("API key: abcdef", "API key: HIDDEN"),
        ("api_key   abcdef", "api_key   HIDDEN"),
        ("using token 3f9a0c71d2e8", "using token HIDDEN"),
        ("| db_pass | abcdef |", "| db_pass | HIDDEN |"),
        ("│ wandb.key │ abcdef │", "│ wandb.key │ HIDDEN │"),
        ("redis://me:a/b@c@host:6379/0", "redis://HIDDEN@host:6379/0"),
        ("auth: {password: hunter22}", "auth: {password: HIDDEN"),
        ("Credentials: api_key = abcdef", "Credentials: HIDDEN = HIDDEN"),
        ("task-ant-maze-large-diverse-v2-sparse-reward-seed1 --no-auth CartPole-v1", None),
        ("obs_key=cam0_rgb_84x84_stack4x_v2b ppo[kl_pass=second] tests pass: 12/15", None),
        ("m[pad_token=0,use_token=true] key: value, the token expired", None),
        ("obs_key=observation.images.top_camera_1 forward_pass=fused bypass=all", None),
        ("git+https://host:8443/a/b@v1 ssh://git@host:a/b@v1 api_key is missing", None),
        ("GOOGLE_APPLICATION_CREDENTIALS=/keys/a.json PWD=/a/b author: ada", None),
    ],
)
def test_secrets_are_told_by_their_names(tmp_path, text, shown):
    assert Secrets().hide(text) == (shown or text)


def test_no_secret_setting_is_in_the_page_or_its_figures(tmp_path):
    params = {"wandb": {"key": "s3cr1"}, "db_pass": "s3cr2'\"", "auth": "s3cr3", "password": "s3"}
    params |= {"credentials": {"id": ["s3cr4"]}, "db": "mysql://me:s3cr/5@host", "obs_key": "image"}
    models = {"m": {"params": params, "sweep": {"api_key": ["s3cr6", "s3cr7"]}}}
    made = MadeUpStudy(tmp_path, envs=["A"], models=models, seeds=2)
    made.finish_all(lambda run: None if run.seed else 1.0)
    made.fail(made.study.runs[-1], "refused s3cr1, s3cr2'\", s3cr4 and s3cr/5")
    page = page_of(made)
    assert "s3cr" not in page and "refused HIDDEN, HIDDEN, HIDDEN and HIDDEN" in page
    assert r"\"password\": \"HIDDEN\"" in page and r"\"obs_key\": \"image\"" in page
    style = Style(made.study.file.report, {}, [], tmp_path)
    assert "s3cr" not in style.run_label(made.study.runs[0])


def test_variants_that_hold_secrets_are_hidden_and_told_apart(tmp_path):
    keys = [["9fA3kQ7zLm2Xc8Vb1s3cr"], ["9fA3kQ7zLm2Xc8Vb2s3cr"]]
    sweeps = {"m": {"db": ["sql://u:s3cr1@h/a", "sql://u:s3cr2@h/b"]}, "n": {"api_keys": keys}}
    made = MadeUpStudy(tmp_path, models={m: {"sweep": s} for m, s in sweeps.items()}, seeds=2)
    made.finish_all(lambda run: run.seed)
    report = ReportWriter(made.study, made.statuses(), made.report)
    report.write_tables()
    assert not any("s3cr" in (made.report / name).read_text() for name in ("table.md", "envs.tex"))
    assert list(map(report.style.label, report.style.family)) == [
        *("m[db=sql://HIDDEN@h/a]", "m[db=sql://HIDDEN@h/b]"),
        *("n[api_keys=HIDDEN]", "n[api_keys=HIDDEN] #2"),
    ]


def test_a_setting_is_secret_by_any_name_above_it_but_a_plain_word_only_there():
    setting = {"task": {"token": "abcdefg"}, "auth": {"project": "walker"}}
    setting["command"] = ["--password", "-hunter", "--lr", "-1"]
    assert masked(setting) == {
        "task": {"token": "HIDDEN"},
        "auth": {"project": "HIDDEN"},
        "command": ["--password", "HIDDEN", "--lr", "-1"],
    }
    assert Secrets([setting]).hide("walker abcdefg -hunter") == "walker HIDDEN HIDDEN"


@pytest.mark.parametrize(
    ("line", "is_private"),
    [
        ('auth = Auth(api_key="abcdef1234567890")', True),
        ("# then pass hidden_state_t1 on, and the token  embedding_size_64", False),
        ("login(token=args.token_2_of_the_user)", False),
    ],
)
def test_a_program_is_private_if_it_spells_a_secret_out(line, is_private):
    assert holds_secret("train.py", line.encode(), is_program=True) == is_private


def test_a_short_secret_is_hidden_only_as_a_whole_word():
    hide = Secrets(others=["test", "1234", "a"]).hide
    assert hide("a test, latest 1234 0.1234 12345") == "a HIDDEN, latest HIDDEN 0.1234 12345"


def test_a_seed_with_an_override_shows_its_own_params(tmp_path):
    overrides = [{"when": {"seed": 1}, "params": {"lr": 0.5}}]
    made = MadeUpStudy(tmp_path, envs=["A"], params={"lr": 0.1}, overrides=overrides, seeds=2)
    made.finish_all(lambda run: 1.0)
    [group] = json.loads(page_of(made).rpartition("</html>")[2])
    shown = [(group["shared"] | own)["Params"] for own in group["runs"]]
    assert shown == ['{"lr": 0.1}', '{"lr": 0.5}']


def test_a_progress_bar_takes_one_line_of_a_log(tmp_path):
    bar = "".join(f"\r{step}/9999 " + "#" * 40 for step in range(10_000))
    (log := tmp_path / "log").write_text(f"loaded\nwarning\n{bar}\r\n")
    assert end_of(log, 200, str) == "loaded\nwarning\n9999/9999 " + "#" * 40


def test_the_cut_of_a_log_leaves_no_part_of_a_secret(tmp_path):
    hide, log = Secrets().hide, tmp_path / "log"
    log.write_text("x" * 2 * MARGIN + f" --password SECRET {HUB_TOKEN} end")
    for size in range(4, 70):
        end = end_of(log, size, hide)
        assert end.endswith(" end") and len(end) <= size and "RET" not in end
    assert end_of(tmp_path / "none", 10, hide) == ""


def test_kept_lines_give_the_same_bytes_as_new_ones(tmp_path):
    made = MadeUpStudy(tmp_path, envs=["A", "B"], models=["m", "n"], seeds=3)
    *runs, last = made.study.runs
    for run in runs:
        made.finish(run, [(0, 0.0), (100, 1.0 + run.seed)])
    page_of(made)
    made.finish(last, [(0, 0.0), (100, 50.0)])  # which widens the bands of both models on B
    with patch.object(
        Comparison, "mean_curve", autospec=True, side_effect=Comparison.mean_curve
    ) as mean:
        kept = page_of(made)
    assert {call.args[1] for call in mean.call_args_list} == {"B"}
    (made.report / CACHE).write_text("[damaged")
    assert page_of(made) == kept


def test_packing_keeps_small_numbers_beside_large_ones():
    numbers = np.array([1e30, -1.2345e-9, 0, np.nan])
    triples = pack([numbers]).reshape(-1, 3)
    unpacked = np.pad(triples, [(0, 0), (1, 0)]).view("<f4").ravel()
    assert unpacked == pytest.approx([4, *numbers], rel=2e-5, abs=0, nan_ok=True)


def test_a_large_study_keeps_the_traceback_of_a_failure(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=2)
    made.finish_all(lambda run: None if run.seed else 1.0)
    made.fail(made.study.runs[1], "it broke")
    for run in made.study.runs:
        (log := RunFolder(tmp_path, run.id).log(1)).parent.mkdir(exist_ok=True)
        log.write_text(f"Traceback of {run.seed}\n" + "  a frame\n" * 100)
    with patch("rlgrid.analysis.page.run_details.ALL_LOG_BYTES", 200):
        page = page_of(made)
    assert "Traceback of 1" in page and "Traceback of 0" not in page


def test_a_file_that_has_no_room_is_named_but_is_no_link(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=40)
    made.finish_all(lambda run: 1.0 + run.seed)
    with patch("rlgrid.analysis.page.attachments.ROOM", 1500):
        page = made.write_without_figures()
    assert 'data-file="table.md"' in page and 'data-file="runs.csv"' not in page
    assert "runs.csv" in page.partition("<footer>")[2]


def test_a_table_that_a_spreadsheet_has_saved_over_is_left_out(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=1)
    made.finish_all(lambda run: None)
    made.write()
    (made.report / "runs.csv").write_text("env;params", encoding="utf-16")
    ReportWriter(made.study, made.statuses(), made.report).write_page()
    assert 'data-file="runs.csv"' not in (made.report / "index.html").read_text()


def test_a_long_log_keeps_its_spike_also_in_the_cache(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=1)
    noise = np.random.default_rng(0).normal(size=5000).tolist()
    made.finish(run := made.study.runs[0], list(enumerate([*noise[:77], 90.0, *noise[78:]])))
    for _ in range(2):
        measured = ReportWriter(made.study, made.statuses(), made.report).analysis.measured[
            "return"
        ]
        assert measured.spikes[run.id].tolist() == [[77, 90]]
        assert len(measured.curves[run.id]) == 1000
