"""What the page's dialog shows of each run: its state, settings, command and the end of its log."""

import json
from collections import defaultdict
from operator import attrgetter
from typing import Any

from rlgrid.analysis import text
from rlgrid.analysis.analysis import Analysis, command, step_reached
from rlgrid.analysis.baselines.published import PublishedRun
from rlgrid.analysis.figures.style import Style
from rlgrid.credentials import Secrets, masked
from rlgrid.runs import log_ends
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

ALL_LOG_BYTES = 3_000_000
ALL_FAILURE_BYTES = 1_000_000  # so that a large study does not cut its few tracebacks
SETTINGS = attrgetter("params", "algo", "trainer")

Member = Status | PublishedRun
Groups = dict[tuple[str, str], list[Member]]  # by env and model


def fault(member: Member) -> str:
    """Why it has no score, in a word. Empty if it has one."""
    if isinstance(member, PublishedRun):
        return ""
    if member.state == "held":  # the page shows such a trial only if it has lost there
        return "diverged"
    return "diverged" * (member.result.score is None) if member.result else member.state


class RunDetails:
    def __init__(self, analysis: Analysis, lost: list[Status], secrets: Secrets) -> None:
        """`lost` are trials and parents, whose groups follow those that are compared."""
        self._analysis, self._secrets = analysis, secrets
        self.groups: Groups = defaultdict(list)
        for status in analysis.statuses:
            self.groups[status.run.env, status.run.label].append(status)
        for published in analysis.published.runs:
            self.groups[published.env, published.model].append(published)
        for status in lost:
            self.groups[status.run.env, status.run.label].append(status)
        self.places = {
            member.run.id: f"{group} {index}"
            for group, members in enumerate(self.groups.values())
            for index, member in enumerate(members)
            if isinstance(member, Status)
        }
        statuses = analysis.statuses + lost
        self._log_size = min(log_ends.LONGEST, ALL_LOG_BYTES // len(statuses))
        for_each = ALL_FAILURE_BYTES // max(1, sum(bool(status.error) for status in statuses))
        self._failure_size = min(log_ends.LONGEST, max(self._log_size, for_each))

    def described(self, style: Style) -> list[dict[str, Any]]:
        """For each group: the facts that it shares, and those of each run."""
        hide, groups = self._secrets.hide, []
        for (env, model), members in self.groups.items():
            first = members[0].run if isinstance(members[0], Status) else None
            groups.append(
                {
                    "env": hide(style.label(env)),
                    "model": hide(style.label(model)),
                    "shared": self._settings(first) if first else {},
                    "runs": [self._run(member, first, style) for member in members],
                }
            )
        return groups

    def _settings(self, run: Run) -> dict[str, str]:
        return {
            "Trainer": self._secrets.hide(f"{run.trainer['name']}, algo {run.algo}"),
            "Params": self._secrets.hide(json.dumps(masked(run.params), ensure_ascii=False)),
        }

    def _run(self, member: Member, first: Run | None, style: Style) -> dict[str, str]:
        hide = self._secrets.hide
        if isinstance(member, PublishedRun):
            return {"seed": str(member.seed), "Published in": hide(member.path)}
        run, result, state = member.run, member.result, fault(member) or member.state
        facts = {
            "seed": str(run.seed),
            "fault": fault(member),
            "State": f"{state} at step {step:,}" if (step := step_reached(member)) else state,
            "Wall time": text.duration(result.seconds) if result else "",
            "Error": hide(member.error or ""),
            **{
                hide(f"No {style.label(metric)}"): hide(measured.problems[run.id])
                for metric, measured in self._analysis.measured.items()
                if run.id in measured.problems and run.id not in measured.scores
            },
            **{
                hide(f"Never reached ({style.label(metric)})"): "It counts as its budget."
                for metric, measured in self._analysis.measured.items()
                if run.id in measured.details and measured.details[run.id].unreached
            },
            "Command": hide(command(member)),
            "Folder": hide(f"{member.folder.tree}/{run.id}"),
            "log": self._log(member),
        }
        if first and SETTINGS(run) != SETTINGS(first):
            facts |= self._settings(run)
        return {name: fact for name, fact in facts.items() if fact}

    def _log(self, status: Status) -> str:
        """That of a run that still trains would make each page differ from the last."""
        if status.result:
            number, culprit, size = status.result.attempts, None, self._log_size
        elif (status.error or status.is_done) and status.attempts:
            latest = status.attempts[-1]
            number, culprit, size = latest.number, latest.culprit, self._failure_size
        else:
            return ""
        return log_ends.shown(status.folder, number, culprit, size, self._secrets)
