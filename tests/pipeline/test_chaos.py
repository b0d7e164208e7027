from chaos import VICTIMS, run_chaos


def test_random_kills_lose_nothing(tmp_path):
    killed, faults = run_chaos(tmp_path, kills=8, seed=1)
    assert killed.keys() == set(VICTIMS)
    assert not any(faults.values()), faults
