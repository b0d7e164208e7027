import json
import os
import shutil
import signal

from harness import TOY, TOY_CURVE, StudyFolder, alive, wait_until
from rlgrid.runner.nodes.cluster import free_ports

FACTS = "$RLGRID_ROLE $RLGRID_RANK $RLGRID_LOCAL_RANK $RLGRID_GLOBAL_RANK $RLGRID_WORLD_SIZE"
ACTOR = ["sh", "-c", f'echo "{FACTS} gpu=$CUDA_VISIBLE_DEVICES $MASTER_ADDR $$"; exec sleep 600']
ROLES = {
    "learner": {"command": TOY["command"], "gpus": 1},
    "actor": {"command": ACTOR, "count": "{params.actors}", "service": True, "gpus": 0.5},
}
STUDY = {"trainers": {"toy": {"roles": ROLES, "resume": "continue"}}}


def actors(study, attempt, count):
    def logged():
        logs = sorted(study.root.glob(f"results/runs/*/*/*/logs/attempt-{attempt}.actor-*.log"))
        return (
            len(rows := [log.read_text().split() for log in logs]) == count and all(rows) and rows
        )

    return wait_until(logged)


def test_one_death_stops_all_and_the_run_resumes_as_a_whole(study):
    study.write(**STUDY, params={"actors": 3, "gate": 7}, resources={"gpus": 3})
    assert "(not started yet)" in study.rlgrid("show", "A/m/0")
    driver = study.start(CUDA_VISIBLE_DEVICES="4,5,6")
    study.wait_for_step(7)
    first = actors(study, 1, 3)
    assert [" ".join(row[:-1]) for row in first] == [
        "actor 0 0 1 3 gpu=5 127.0.0.1",
        "actor 1 1 2 3 gpu=5 127.0.0.1",
        "actor 2 2 3 3 gpu=6 127.0.0.1",
    ]
    assert study.events("start")[0]["CUDA_VISIBLE_DEVICES"] == "4"

    os.kill(int(first[1][-1]), signal.SIGKILL)
    second = actors(study, 2, 3)
    assert not any(alive(int(row[-1])) for row in first)
    study.open_gate()
    assert "actor 1 was killed by signal 9" in driver.finish()
    assert not any(alive(int(row[-1])) for row in second)
    assert study.curve() == TOY_CURVE


def test_under_tf_config_each_machine_starts_its_own_part(study, tmp_path):
    study.write(**STUDY, params={"actors": 2, "gate": 7})
    machines = [study, StudyFolder(tmp_path / "worker0"), StudyFolder(tmp_path / "worker1")]
    chief, *others = (f"127.0.0.1:{port}" for port in free_ports(3))
    tasks = [("chief", 0), ("worker", 0), ("worker", 1)]
    calls = []
    try:
        for machine, (kind, index) in zip(machines, tasks, strict=True):
            if machine is not study:
                shutil.copy(study.root / "config.yaml", machine.root)
            config = {
                "cluster": {"chief": [chief], "worker": others},
                "task": {"type": kind, "index": index},
            }
            calls.append(machine.start(TF_CONFIG=json.dumps(config)))
        rows = [actors(worker, 1, 1)[0] for worker in machines[1:]]
        assert [row[:3] for row in rows] == [["actor", "0", "0"], ["actor", "1", "0"]]

        study.wait_for_step(7)
        os.kill(int(rows[1][-1]), signal.SIGKILL)
        actors(machines[1], 2, 1)
        assert not alive(int(rows[0][-1]))
        study.open_gate()
        outputs = [call.finish() for call in calls]
    finally:
        for machine in machines:
            machine.close()
    assert "actor 1 was killed" in outputs[0]
    assert not list(study.root.glob("results/runs/*/*/*/logs/*actor*"))
    assert not machines[1].events("start")
    assert study.curve() == TOY_CURVE
