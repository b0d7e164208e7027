"""Monitor files and evaluations.npz, and other people's real logs with known answers."""

import numpy as np
import pytest
from logged_runs import Logged

from published_data import PUBLISHED_DATA, needs_published_data
from rlgrid.metrics import MetricsError


def monitor(start, *rows):
    return f'#{{"t_start": {start}, "env_id": "E"}}\nr,l,t,is_success\r\n' + "\r\n".join(rows)


def evaluate(work, steps, results, **more):
    np.savez(work / "evaluations.npz", timesteps=steps, results=results, **more)


def test_the_episodes_of_all_envs_add_up_in_order_of_time(tmp_path):
    run = Logged(tmp_path, format="monitor")
    run.append(monitor(100, "1,10,1.0,True", "3,30,9.0,False", ""), "ppo/E_1/0.monitor.csv")
    run.append(monitor(105, "2,20,0.5,True", "4,4"), "ppo/E_1/1.monitor.csv")
    assert run.points() == [(10, 1), (30, 2), (60, 3)]
    assert run.step() == 60
    assert run.append("0,7.0,True\r\n", "ppo/E_1/1.monitor.csv").step() == 100
    successes = Logged(tmp_path, "is_success", format="monitor")
    assert successes.points() == [(10, 1), (30, 1), (60, 0), (100, 1)]


def test_monitor_files_cannot_be_joined_across_a_resume(tmp_path):
    run = Logged(tmp_path, format="monitor").append(monitor(0, "1,1,1,", ""), "monitor.csv")
    with pytest.raises(MetricsError, match="`resume: restart`"):
        run.resume().curve()


def test_evaluations_are_means_over_episodes(tmp_path):
    run = Logged(tmp_path, format="evaluations")
    follower = run.follower()
    evaluate(tmp_path, [10], [[1, 3]])
    assert [row.step for row in follower.new_rows()] == [10]
    evaluate(tmp_path, [10, 20], [[1, 3], [0, 2]], successes=[[True, True], [True, False]])
    assert [row.step for row in follower.new_rows()] == [20]
    assert (run.settings["kind"], run.points()) == ("eval", [(10, 2), (20, 1)])
    assert Logged(tmp_path, "successes", format="evaluations").curve().last_value() == 0.5


def test_evaluations_torn_by_a_kill_give_way_to_the_next_attempts(tmp_path):
    run = Logged(tmp_path, format="evaluations").append(b"PK\x03\x04", "old/evaluations.npz")
    run.resume()
    evaluate(tmp_path, [30], [[5]])
    assert run.points() == [(30, 5)]


@needs_published_data
def test_rl_zoos_published_runs():
    runs = PUBLISHED_DATA / "sb3_runs"
    ppo = Logged(runs / "ppo", format="monitor")
    assert (len(ppo.points()), ppo.curve().last_step, ppo.step()) == (316, 97_880, 97_880)
    dqn, sac = (Logged(runs / algo, format="evaluations").curve() for algo in ("dqn", "sac"))
    assert max(value for _, value in dqn.points()) == 500
    assert (dqn.last_value(), sac.last_value()) == pytest.approx((171.1, -97.987), abs=1e-3)


@needs_published_data
def test_a_loggers_csv_and_event_file_agree():
    work, name = PUBLISHED_DATA / "sb3_logger", "rollout/ep_rew_mean"
    table = Logged(work, name, format="csv", path="*.csv", step="time/total_timesteps").points()
    assert (len(table), table[-1]) == (25, (51_200, pytest.approx(-12.21)))
    assert dict(Logged(work, name, format="tensorboard").points()) == pytest.approx(dict(table))
