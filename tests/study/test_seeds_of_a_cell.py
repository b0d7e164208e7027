from dataclasses import replace

from rlgrid.study import load_study


def test_the_short_way_to_a_cells_runs_gives_the_same_hashes(study):
    params = {"seed": 3, "note": '"seed": 0, ünï {seed}', "nested": {"seed": [1.0, None]}}
    study.write(envs=["ALE/Pong-v5"], seeds=[0, 7, 2**31], params=params, sweep={"gain": [1, 2]})
    runs = load_study(study.root / "config.yaml").runs
    assert len({run.id for run in runs}) == 6
    for run in runs:
        anew = replace(run)  # which knows nothing that was worked out before
        assert (run.hash, run.id, run.label) == (anew.hash, anew.id, anew.label)
