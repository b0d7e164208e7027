"""No token, local path or host name gets out."""

import base64
import gzip
import io
import json
import pickle
import tarfile
import zipfile

import pytest
from markdown_it import MarkdownIt
from publish_harness import HOST, LOGS_ONLY, bench  # noqa: F401
from ruamel.yaml import YAML

from rlgrid.sharing import contents
from rlgrid.sharing.privacy import Privacy

# ruff: noqa: F811

SHAPED = b"hf_" + b"x" * 34
KEY = b"an-unremarkable-key"


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(content):
    stream, entry = io.BytesIO(), tarfile.TarInfo("inner")
    entry.size = len(content)
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def sb3_model(pickled, **data):
    data["schedule"] = {":serialized:": base64.b64encode(pickle.dumps(pickled)).decode()}
    return zipped({"data": json.dumps(data), "_stable_baselines3_version": "2"})


@pytest.mark.parametrize(
    "content",
    [
        b"token: " + SHAPED,
        b"\0" + KEY,
        zipped({"a": zipped({"b": SHAPED})}),
        gzip.compress(KEY),
        tarred(gzip.compress(KEY)),
        sb3_model({"login": SHAPED.decode()}),
    ],
    ids=["text", "binary", "zips", "gzip", "tar", "sb3"],
)
def test_a_file_with_a_token_stops_its_repository(bench, monkeypatch, content):
    monkeypatch.setenv("MY_API_KEY", KEY.decode())
    bench.write(LOGS_ONLY, publish={"verbatim": "*"}).finish(files={"extra/f": content})
    output = bench.publish(succeeds=False)
    assert "extra/f holds an access token" in output
    assert KEY.decode() not in output and SHAPED.decode() not in output
    assert bench.repos() == []


def test_a_key_from_netrc_is_found_across_blocks(bench, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_bytes(b"machine 127.0.0.1 login user password " + KEY)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(contents, "BLOCK", 100)
    bench.write(LOGS_ONLY).finish(files={"extra/f": b"." * 95 + KEY})
    assert "extra/f holds an access token" in bench.publish(succeeds=False)


def test_the_card_shows_no_path_host_or_secret(bench):
    params = {
        "data": "/scratch/someone/demos.npz",
        "inside": f"{bench.root}/x.yaml",
        "server": f"redis://me:hunter2@{HOST}:1/0",
        "wandb": {"api_key": "hunter3"},
        "urls": ["https://example.org/a/b", "file:///scratch/someone/c"],
    }
    command = (
        "/opt/someone/bin/python {root}/train.py --password hunter4 --o=/mnt/someone/o {params}"
    )
    bench.write(LOGS_ONLY | {"command": command, "environ": {"X": "hunter5"}}, params=params)
    bench.finish().publish()
    card = bench.card()
    for private in ("someone", "hunter", "node17", "my study", str(bench.root.parent)):
        assert private not in card
    for public in ("demos.npz", "{root}/train.py", "https://example.org/a/b"):
        assert public in card


HARMLESS = {
    "pad_token": 0,
    "eos_token": "<|endoftext|>",
    "start_token": "beginning",
    "marker_token": "[MARKER]",
    "use_token": 50257,
    "hf_token": None,
    "api_key": "",
    "secret": False,
    "token": {"dim": 4},
    "pattern": r"/^(a|b)/\d+/g",
    "topics": ["/camera/rgb/image", "a/b", "tasks/home/kitchen", "/dev/null", "</a></b>"],
    "source": "ssh://git@example.org/home/code",
    "flags": "--token-dim 4 --max-token 8 --use-token --pad-token=0 m[use_token=1,lr=0.1]",
    "words": ["--use-token", "--fast", "--max-token", 8],
    "mission": "find the secret door, and take the token there",
    "empty": [[], {}, None],
    "long": "wörd 雪 " * 400 + "end",
    "lines": "one\n  two\n",
    "like_numbers": ["007", "1e5", "null", 1e-05],
}


def test_the_card_shows_harmless_params_as_they_were_typed(bench):
    command = "python {root}/train.py --title 'two words' {params}"
    bench.write(LOGS_ONLY | {"command": command}, params=HARMLESS).finish().publish()
    [settings] = (part.content for part in MarkdownIt().parse(bench.card()) if part.info == "yaml")
    shown = YAML(typ="safe").load(settings)
    assert (shown["params"], shown["command"]) == (HARMLESS, command)
    assert HARMLESS["long"] in settings


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ({"hubToken": "hunter2", "password": 1234}, {"hubToken": "HIDDEN", "password": "HIDDEN"}),
        ({"secret": {"a": ["hunter2"]}}, {"secret": {"a": ["HIDDEN"]}}),
        (["--api-key", "hunter2", "more"], ["--api-key", "HIDDEN", "more"]),
        ("--password 'hunter two' -n 1", "--password 'HIDDEN' -n 1"),
        ("m[pad_token=0,api_key=hunter2]", "m[pad_token=0,api_key=HIDDEN"),
        ("https://example.org/?a=1&token=hunter2", "https://example.org/?a=1&token=HIDDEN"),
        (["/home/ada", "/nfs/home/ada", "/usr/ada/x"], ["...", "/nfs...", ".../x"]),
        ({"/scratch/ada/x": 1}, {".../x": 1}),
        (["walker-run", "walker"], ["walker-run", "walker"]),
        (["tcp://walker", "walker:80", "walker.lab.example"], ["tcp://HOST", "HOST:80", "HOST"]),
        ({"redis_host": "walker"}, {"redis_host": "HOST"}),
    ],
)
def test_a_setting_loses_only_what_is_private(tmp_path, typed, shown):
    assert Privacy(tmp_path, ["walker.lab.example"]).shown(typed) == shown


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        (["walker-run", {}], "node: walker\nhost: HOST\ntcp://HOST"),
        (["CartPole-v1", {"node": "walker"}], "node: HOST\nhost: HOST\ntcp://HOST"),
        (["CartPole-v1", {"data": "/mnt/walker/x"}], "node: HOST\nhost: HOST\ntcp://HOST"),
    ],
)
def test_a_file_keeps_a_hosts_name_only_if_the_card_shows_that_word(tmp_path, settings, left):
    privacy = Privacy(tmp_path, ["walker"], settings=settings)
    assert privacy.hide_places("node: walker\nhost: walker\ntcp://walker") == left


def test_no_path_gets_out_through_a_name_or_the_cards_code(bench):
    usage = "make('/scratch/someone/a.xml', api_key='hunter2')"
    (bench.root / "answer").write_text(json.dumps({"returns": [0] * 20, "usage": usage}))
    evaluate = ["sh", "-c", 'cp "$0" "$1"', "{root}/answer", "{output}", "{episodes}"]
    bench.write(
        {"evaluate": evaluate, "video": None},
        sweep={"xml": ["/scratch/someone/a.xml"]},
        params={"env": {"api_key": "hunter2"}},
    )
    bench.finish().publish()
    [repo] = bench.repos()
    assert "make('.../a.xml', api_key='HIDDEN')" in bench.card(repo)
    assert b"someone" not in b"".join([repo.encode(), *bench.files(repo).values()])


def test_a_token_in_the_settings_stops_the_repository(bench):
    bench.write(LOGS_ONLY, params={"note": SHAPED.decode()}).finish()
    assert "README.md holds an access token" in bench.publish(succeeds=False)


def test_paths_are_taken_out_of_text_and_of_sb3_models(bench):
    files = {
        "extra/args.yaml": f"out: {bench.root}/o\nhost: node17\nroute: /api/v1\n".encode(),
        "extra/m.zip": sb3_model(["/opt/someone/é/train.py", 7], tensorboard_log="runs", n=1),
    }
    bench.write(LOGS_ONLY).finish(files=files).publish()
    assert bench.files()["extra/args.yaml"] == b"out: .../o\nhost: HOST\nroute: /api/v1\n"
    data = json.loads(zipfile.ZipFile(io.BytesIO(bench.files()["extra/m.zip"])).read("data"))
    path, number = pickle.loads(base64.b64decode(data["schedule"][":serialized:"]))
    assert (path.lstrip("."), number) == ("/train.py", 7)
    assert (data["tensorboard_log"], data["n"]) == (None, 1)


def test_a_path_in_a_binary_file_needs_the_users_word(bench):
    weights = zipped({"data.pkl": pickle.dumps("/home/someone/runs")})
    bench.write(LOGS_ONLY).finish(files={"extra/w.pt": weights})
    assert "extra/w.pt holds a local path" in bench.publish(succeeds=False)
    bench.write(LOGS_ONLY, publish={"verbatim": "*.pt"}).publish()
    assert bench.files()["extra/w.pt"] == weights


def test_a_link_out_of_the_run_is_refused(bench):
    bench.write(LOGS_ONLY).finish(files={"extra/a": b""})
    next(bench.root.glob("results/runs/*/*/*/work/extra")).joinpath("b").symlink_to(
        bench.root / "config.yaml"
    )
    assert "extra/b of seed 0 links to a file outside" in bench.publish(succeeds=False)
