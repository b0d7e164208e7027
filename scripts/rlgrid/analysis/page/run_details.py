"""What the page's dialog shows of each run: its state, settings, command and the end of its log."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from rlgrid import UserError
from rlgrid.analysis import text
from rlgrid.analysis.analysis import Analysis, command_line
from rlgrid.analysis.baselines.published import PublishedRun
from rlgrid.analysis.style import Style
from rlgrid.credentials import Secrets, masked
from rlgrid.runs import log_ends, scoring
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

ALL_LOG_BYTES = 3_000_000
ALL_FAILURE_BYTES = 1_000_000  # so that a large study does not cut its few tracebacks
SETTINGS = attrgetter("params", "algo", "trainer")

AnyRun = Status | PublishedRun
Groups = dict[tuple[str, str], list[AnyRun]]  # by env and model


def why_unscored(member: AnyRun) -> str:
    """Say in a word why a run has no score, such as "failed". Empty if it has one."""
    if isinstance(member, PublishedRun):
        return ""
    if member.state == "held":  # the only paused trials on the page are those that diverged
        return "diverged"
    if not member.result:
        return member.state
    return "diverged" if member.result.score is None else ""


def step_reached(status: Status) -> int:
    """Return the run's last step or, if it diverged, that at which its returns turned NaN."""
    if status.result and status.result.score is None:
        with suppress(UserError):
            points = scoring.points(status.run, status.folder)
            if points and not math.isfinite(points[-1][1]):
                return points[-1][0]
    return status.step


class RunDetails:
    """The runs that the dialog can show, in `groups` by env and model.

    `lost` are the trials and parents that failed or diverged. `dialog_ids` has, by run id, the
    indices of its group and of itself, by which run_dialog.js opens it.
    """

    def __init__(self, analysis: Analysis, lost: list[Status], secrets: Secrets) -> None:
        self._analysis, self._secrets = analysis, secrets
        self.groups: Groups = defaultdict(list)
        members: list[AnyRun] = [*analysis.statuses, *analysis.published.runs, *lost]
        for m in members:
            key = (m.run.env, m.run.label) if isinstance(m, Status) else (m.env, m.model)
            self.groups[key].append(m)
        self.dialog_ids = {
            member.run.id: f"{group} {index}"
            for group, members in enumerate(self.groups.values())
            for index, member in enumerate(members)
            if isinstance(member, Status)
        }
        statuses = analysis.statuses + lost
        self._log_size = min(log_ends.LONGEST, ALL_LOG_BYTES // len(statuses))
        for_each = ALL_FAILURE_BYTES // max(1, sum(bool(status.error) for status in statuses))
        self._failure_size = min(log_ends.LONGEST, max(self._log_size, for_each))

    def describe(self, style: Style) -> list[dict[str, Any]]:
        hide = self._secrets.hide
        groups = []
        for (env, model), members in self.groups.items():
            first = members[0].run if isinstance(members[0], Status) else None
            shared = self._settings(first) if first else {}
            runs = [self._facts(member, first, style) for member in members]
            names = {"env": hide(style.label(env)), "model": hide(style.label(model))}
            groups.append({**names, "shared": shared, "runs": runs})
        return groups

    def _settings(self, run: Run) -> dict[str, str]:
        return {
            "Trainer": self._secrets.hide(f"{run.trainer['name']}, algo {run.algo}"),
            "Params": self._secrets.hide(json.dumps(masked(run.params), ensure_ascii=False)),
        }

    def _facts(self, member: AnyRun, first: Run | None, style: Style) -> dict[str, str]:
        """Return a run's facts by title, with its settings only if they differ from `first`'s."""
        hide = self._secrets.hide
        if isinstance(member, PublishedRun):
            return {"seed": str(member.seed), "Published in": hide(member.path)}
        run, result = member.run, member.result
        state = why_unscored(member) or member.state
        step = step_reached(member)
        facts = {
            "seed": str(run.seed),
            "unscored": why_unscored(member),
            "State": f"{state} at step {step:,}" if step else state,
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
            "Command": hide(command_line(member)),
            "Folder": hide(f"{member.folder.tree}/{run.id}"),
            "log": self._log_end(member),
        }
        if first and SETTINGS(run) != SETTINGS(first):
            facts |= self._settings(run)
        return {name: fact for name, fact in facts.items() if fact}

    def _log_end(self, status: Status) -> str:
        """Return the end of the run's log. Empty while it trains, or every page would differ."""
        shown = partial(log_ends.shown, status.folder)
        if status.result:
            return shown(status.result.attempts, None, self._log_size, self._secrets)
        if (status.error or status.is_done) and status.attempts:
            latest = status.attempts[-1]
            return shown(latest.number, latest.culprit, self._failure_size, self._secrets)
        return ""
