"""Large files, through the real Xet client and through Git LFS."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants
from publish_harness import LOGS_ONLY, bench, hub  # noqa: F401

from harness import wait_until

# ruff: noqa: F811

WEIGHTS = {f"extra/{seed}.pkl": random.Random(seed).randbytes(300_000) for seed in range(2)}


@pytest.fixture
def ready(bench, hub):
    return bench.write(LOGS_ONLY, publish={"hub": {}}).finish(files=WEIGHTS)


@pytest.mark.parametrize("step", ["xet-write-token", "v1/xorbs", "v1/shards", "blobs"])
def test_passing_faults_of_a_transfer_are_retried(ready, hub, monkeypatch, step):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", step == "blobs")
    for fault in (429, 503, "drop") if step != "blobs" else (429,):
        hub.faults, hub.repos = {step: [fault]}, {}
        ready.publish()
        assert not hub.faults[step]
        assert hub.repos["ada/s-m-A"].files.items() >= WEIGHTS.items()
        ready.finish(files=WEIGHTS | {"extra/new.pkl": str(fault).encode()})


@pytest.mark.parametrize(
    ("fault", "tries", "words"),
    [
        (403, 1, "answered 403: Forbidden"),
        (503, 4, "answered 503: Service Unavailable. Try again later"),
        ("drop", 4, "does not answer (through Xet). Try again later"),
    ],
)
def test_a_lasting_fault_is_named(ready, hub, fault, tries, words):
    hub.faults = {"v1/xorbs": [fault] * 9}
    assert words in " ".join(ready.publish(succeeds=False).split())
    assert 9 - len(hub.faults["v1/xorbs"]) == tries


@pytest.mark.parametrize(("status", "pause"), [(429, 301), (503, 300)])
def test_the_pause_that_xet_was_asked_for_is_kept(ready, hub, status, pause):
    hub.faults, hub.reset_in = {"xet-write-token": [status] * 2}, 300
    with ThreadPoolExecutor() as pool:
        call = pool.submit(ready.publish, succeeds=False)
        wait_until(lambda: call.done() or not hub.faults["xet-write-token"])
        ready.stage.stopping()
        assert f"a pause of {pause} s" in call.result()
