"""The cost of the jobs that a dry run has found."""

from typing import Any

from rlgrid.backends.hooks import DECIDE, job_id
from rlgrid.backends.resources import RuleResources
from rlgrid.cost.estimate import (
    Capacity,
    Work,
    evaluations_left,
    in_seed_groups,
    runs_left,
    tunings_left,
)
from rlgrid.cost.like_runs import LikeRuns
from rlgrid.cost.summary import print_cost
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.plan import Plan


def print_cost_of_call(
    workflow: Any, plan: Plan, evaluations: Evaluations, resources: RuleResources
) -> None:
    """Only the jobs in the DAG count, since a target or `--until` may leave others out."""
    study, jobs = plan.study, list(workflow.dag.jobs)
    asked = {job_id(job) for job in jobs if job.name in ("train", "evaluate")}
    like = LikeRuns(plan.statuses, plan.root)
    trials, runs = [], list(runs_left((s for s in plan.to_train if s.run.id in asked), like))
    possible: list[Work] = []
    if any(job.name == DECIDE for job in jobs):
        trials = list(tunings_left(study, like))
        runs += [Work(run, like.price(run)) for run in study.runs if run.purpose == "placeholder"]
        possible = [Work(run, like.price(run)) for run in study.spare_seeds]
    requests = (request for id, request in evaluations.to_do.items() if id in asked)
    to_evaluate = ((request.evaluation.run, request.names[0]) for request in requests)
    played = list(evaluations_left(to_evaluate, evaluations.latest()))
    print_cost(
        [trials, in_seed_groups(runs), played],
        in_seed_groups(possible),
        Capacity(workflow, resources),
    )
