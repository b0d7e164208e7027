"""The processes of a run, each a `Member` of a role, and the machine and GPUs of each."""

import math
from dataclasses import dataclass
from fractions import Fraction

from rlgrid import UserError
from rlgrid.runs.command import fill, param_values
from rlgrid.runs.run import Run, canonical
from rlgrid.runs.trainer import RoleSpec

MAX_PROCESSES = 4096


@dataclass(frozen=True)
class Member:
    role: str
    spec: RoleSpec  # the role as the study gives it
    rank: int  # within its role, over all machines
    local_rank: int  # within its role, on its machine
    world_size: int  # of its role
    global_rank: int  # over all roles
    node: int

    @property
    def is_service(self) -> bool:
        return bool(self.spec.get("service"))

    def __str__(self) -> str:
        return f"{self.role} {self.rank}"


def members(run: Run, nodes: int = 1, chief_and_workers: bool = False) -> list[Member]:
    """Return all processes of a run.

    A plain command runs once per node. A role's processes are dealt out to the nodes in turn.
    With `chief_and_workers`, as under TF_CONFIG, services default to the workers, others to node 0.
    """
    plain = RoleSpec(command=run.trainer["command"] or [], count=str(nodes))
    roles = run.trainer["roles"] or {"trainer": plain}
    found: list[Member] = []
    for role, spec in roles.items():
        place = spec.get("place")
        if not place and chief_and_workers and run.trainer["roles"]:
            place = "workers" if spec.get("service") else "chief"
        hosts = {"chief": [0], "workers": range(1, nodes) or [0], None: range(nodes)}[place]
        size = _count(run, role, spec)
        for rank in range(size):
            local_rank, turn = divmod(rank, len(hosts))
            found.append(Member(role, spec, rank, local_rank, size, len(found), hosts[turn]))
    if all(member.is_service for member in found):
        raise UserError("every process is a service, so the run could never end")
    return found


def share_gpus(processes: list[Member], devices: list[str]) -> list[list[str]]:
    """Return the GPUs of each process on one machine. If no role sets `gpus`, each gets all."""
    if not devices or not any("gpus" in member.spec for member in processes):
        return [devices for _ in processes]
    shares, used = [], Fraction(0)
    for member in processes:
        share = Fraction(member.spec.get("gpus", 0)).limit_denominator(1000)
        if share and used % 1 + share > 1:  # a share does not straddle two devices
            used = Fraction(math.ceil(used))
        shares.append(devices[math.floor(used) : math.ceil(used + share)] if share else [])
        used += share
    if used > len(devices):
        raise UserError(
            f"the roles need {math.ceil(used)} GPUs on one machine, but the run has {len(devices)}"
        )
    return shares


def _count(run: Run, role: str, spec: RoleSpec) -> int:
    values = param_values(canonical(run.params)) | {"nodes": run.nodes}
    text = fill(str(spec.get("count", 1)), values)
    if not text.isdecimal() or int(text) > MAX_PROCESSES:
        raise UserError(f"the count of {role!r} must be from 0 to {MAX_PROCESSES}, not {text}")
    return int(text)
