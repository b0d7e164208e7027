"""Uploads through the real client to a Hub on loopback."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from loopback_hub import TOKEN, Repo
from publish_harness import LOGS_ONLY, bench, hub  # noqa: F401

from harness import wait_until
from rlgrid import UserError
from rlgrid.publish import hub as client

# ruff: noqa: F811

REPO = "ada/s-m-A"
UPLOAD = {"hub": {}}


def ready(bench, config=(), publish=UPLOAD, **settings):
    bench.write(LOGS_ONLY, config, publish=publish, **settings)
    return bench.finish(files={"extra/w.pkl": b"weights"})


def test_an_upload_is_private_complete_and_made_once(bench, hub):
    assert f"uploaded to {hub.url}/{REPO} (private)" in ready(bench).publish()
    repo = hub.repos[REPO]
    assert repo.private and repo.files == bench.files() | {".gitattributes": b""}
    assert f'snapshot_download("{REPO}")' in bench.card()
    assert "up to date" in bench.publish()
    assert repo.commits == 1


def test_an_update_removes_our_old_files_and_keeps_those_of_others(bench, hub):
    ready(bench).publish()
    hub.repos[REPO].files["LICENSE"] = b"added on the Hub"
    bench.write(LOGS_ONLY, publish=UPLOAD, params={"lr": 2}).finish().publish()
    assert hub.repos[REPO].files.keys() == {*bench.files(), ".gitattributes", "LICENSE"}
    assert "extra/w.pkl" not in hub.repos[REPO].files


def test_owner_and_visibility(bench, hub):
    ready(bench, publish={"hub": {"owner": "lab", "private": False}}, envs=["A/b c"]).publish()
    [(name, repo)] = hub.repos.items()
    assert name.startswith("lab/s-m-A-b-c-") and not repo.private
    ready(bench, publish={"hub": {"owner": "lab"}}, envs=["A/b c"], seeds=2)
    assert "is public" in bench.publish(succeeds=False)
    assert repo.commits == 1


def test_a_repository_that_this_study_did_not_make_is_left_alone(bench, hub):
    hub.repos[REPO] = Repo(private=True, files={"README.md": b"mine"})
    assert "did not make it" in ready(bench, envs=["A", "B"]).publish(succeeds=False)
    assert hub.repos[REPO].files == {"README.md": b"mine"}
    ready(bench, publish=UPLOAD | {"repo": "s-{model}-{env}"}, name="other", envs=["B"])
    assert "did not make it" in bench.publish(succeeds=False)
    assert hub.repos["ada/s-m-B"].commits == 1


def test_nothing_is_sent_without_hub_or_from_a_trial(bench, hub):
    ready(bench, publish={}).check()
    bench.publish()
    for trial in (["seeds=2"], ["name=new"], ["envs=A", "steps=9"]):
        ready(bench, trial).check()
        assert "Nothing was uploaded. A call with --config" in bench.publish()
    assert hub.requests == []


def test_selecting_uploads_just_what_the_whole_study_would(bench, hub):
    ready(bench, ["envs=A", "models=m"], envs=["A", "B"]).publish()
    assert list(hub.repos) == [REPO] and bench.repos("s-scratch") == ["s-m-A"]
    ready(bench, envs=["A", "B"]).publish()
    assert [repo.commits for repo in hub.repos.values()] == [1, 1]


def test_the_login_token_in_a_file_stops_only_that_upload(bench, hub, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN")
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text(TOKEN)
    bench.write(LOGS_ONLY, publish=UPLOAD, envs=["A", "B"])
    bench.finish(lambda run: TOKEN if run.env == "B" else [])
    assert TOKEN not in bench.publish(succeeds=False)
    assert list(hub.repos) == [REPO]


@pytest.mark.parametrize(
    "faults",
    [
        {"whoami": [429], "create": [429, "drop after"]},
        {"validate-yaml": [503], "commit": [429, "drop"]},
        {"commit": ["drop after"]},
    ],
    ids=str,
)
def test_passing_faults_are_retried(bench, hub, faults):
    hub.faults = faults
    ready(bench).publish()
    assert not any(faults.values())
    assert hub.repos[REPO].commits == 1


def test_retries_are_bounded_and_the_next_call_finishes(bench, hub):
    hub.faults = {"s-m-B/commit": [429] * 99, "s-m-C/commit": ["drop"] * 99}
    ready(bench, publish=UPLOAD | {"parallel": 1}, envs=["A", "B", "C"])
    output = bench.publish(succeeds=False)
    assert "m on B is not published: the Hub answered 429" in output
    assert "m on C is not published: the Hub does not answer" in output
    assert [99 - len(left) for left in hub.faults.values()] == [4, 1]
    hub.faults = {}
    bench.publish()
    assert [repo.commits for repo in hub.repos.values()] == [1, 1, 1]


def test_a_stop_ends_the_wait_for_the_hub(bench, hub):
    hub.faults, hub.reset_in = {"create": [429] * 2}, 300
    ready(bench)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(bench.publish, succeeds=False)
        wait_until(lambda: len(hub.faults["create"]) < 2)
        bench.stage.stopping()
        assert "a pause of 301 s" in call.result() and "the call was stopped" in call.result()
    assert hub.repos == {}


@pytest.mark.parametrize("status", [429, 503])
def test_a_long_pause_is_not_waited_out(bench, hub, status):
    hub.faults, hub.reset_in = {"create": [status]}, 3600
    assert "Try again later" in ready(bench).publish(succeeds=False)


def test_the_daily_limit_is_announced_and_spares_updates(bench, hub, monkeypatch):
    monkeypatch.setattr(client, "NEW_PER_DAY", 2)
    hub.repos["ada/s-m-D"], hub.new_per_day = Repo(private=True), 1
    hub.faults = {"s-m-D/commit": [503]}
    output = " ".join(ready(bench, envs=[*"ABCD"]).publish(succeeds=False).split())
    assert "This study needs 3 new repositories" in output
    assert output.count("retry this action in about 24 hours") == 2
    assert hub.requests.count("/api/repos/create") == 2
    assert {name: repo.commits for name, repo in hub.repos.items()} == {REPO: 1, "ada/s-m-D": 1}
    hub.new_per_day = 2
    assert "new repositories" not in bench.publish()
    assert len(hub.repos) == 4


@pytest.mark.parametrize(
    ("token", "role", "owner", "message"),
    [
        ("", "write", None, "not logged in"),
        ("hf_wrong", "write", None, "cannot log in: the Hub answered 401"),
        (TOKEN, "read", None, "can only read"),
        (TOKEN, "repo.content.read", None, "can only read"),
        (TOKEN, "repo.write", "bob", "can publish as ada, lab, but not as bob"),
    ],
)
def test_the_login_is_checked(bench, hub, monkeypatch, token, role, owner, message):
    monkeypatch.setenv("HF_TOKEN", token)
    hub.role = role
    with pytest.raises(UserError, match=f"config.yaml.*publish.hub.*{message}"):
        bench.write(publish={"hub": {"owner": owner}}).check()


def test_snakemake_trains_nothing_without_a_login_and_publishes_around_a_failed_run(study, hub):
    toy = {"command": "python -S {root}/toy_trainer.py --root {root} --seed 0 --steps 10 {params}"}
    study.write(
        trainers={"toy": toy | {"files": "checkpoint"}},
        models={"good": {}, "bad": {"params": {"crash_at": 1}}},
        publish=UPLOAD,
    )
    assert "cannot log in" in study.snakemake("publish_all", code=1, HF_TOKEN="hf_wrong")
    assert study.folders() == []
    assert "bad on A is not published" in study.snakemake("publish_all", code=1)
    assert list(hub.repos) == ["ada/toy-good-A"]
