"""A run in a pack, as if it had a job of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from rlgrid.backends.queues import IN_TURN, JobState
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import Board, mark, marked
from rlgrid.runs.records import Job, JobEnding, PlaceInPack

Jobs = Mapping[JobFolder, Job]


@dataclass
class _Pack:
    board: Board
    seats: dict[JobFolder, PlaceInPack] = field(
        default_factory=dict
    )  # of the runs that are asked about


@dataclass(frozen=True)
class Seats:
    board_of: Callable[[JobFolder, Job, str], Board]  # the last is the pack's name

    def look(self, jobs: Jobs, wholes: dict[JobFolder, JobState]) -> dict[JobFolder, JobState]:
        """`wholes` are the scheduler's jobs, read first: an ended one has left all its marks."""
        states = dict(wholes)
        for pack in self._packs({folder: job for folder, job in jobs.items() if wholes[folder].id}):
            marks = pack.board.all()
            has_begun = bool(marked("started", marks))
            for folder, seat in pack.seats.items():
                states[folder] = _state(folder.id, seat, wholes[folder], marks, has_begun)
        return states

    def call_off(self, jobs: Jobs) -> None:
        for pack in self._packs(jobs):
            for id in {folder.id for folder in pack.seats} - _gone(pack):
                pack.board.add(mark("off", id))

    def needed_by_others(self, jobs: Jobs) -> dict[JobFolder, Job]:
        """Those whose job has more runs to work through than these."""
        return {
            folder: jobs[folder]
            for pack in self._packs(jobs)
            for left in [_gone(pack).union(folder.id for folder in pack.seats)]
            for folder, seat in pack.seats.items()
            if len(left) < seat["runs"]
        }

    def _packs(self, jobs: Jobs) -> list[_Pack]:
        packs: dict[str, _Pack] = {}
        for folder, job in jobs.items():
            if seat := job.seat:
                if (name := seat["pack"]) not in packs:
                    packs[name] = _Pack(self.board_of(folder, job, name))
                packs[name].seats[folder] = seat
        return list(packs.values())


def _gone(pack: _Pack) -> set[str]:
    marks = pack.board.all()
    return marked("ended", marks) | marked("off", marks)


def _state(
    id: str, seat: PlaceInPack, whole: JobState, marks: set[str], has_begun: bool
) -> JobState:
    job, ended = whole.id, mark("ended", id) in marks
    started = mark("started", id) in marks
    if mark("off", id) in marks and (ended or not started or whole.state == "queued"):
        verdict: JobEnding | None = None if started else "postponed"
        return JobState(job, "ended", f"it was taken out of job {job}", verdict)
    if ended:
        place = f"job {job} ({seat['pack']})"
        return JobState(job, "ended", f"its runner ended without a word, in {place}")
    if whole.state == "running" and not started:
        return JobState(job, "queued", IN_TURN)
    if whole.state != "ended":
        return whole
    if not started:
        if has_begun:
            return JobState(job, "ended", f"{whole.account}, before its turn", "postponed")
        if whole.verdict == "interrupted":  # no run had a turn, so each must count this job
            return replace(whole, fault="machine")
    elif whole.verdict == "failed":  # Slurm also says so if a run ran out of memory long before
        account = f"{whole.account}. The job had {seat['runs']} runs, and the next takes fewer"
        return replace(whole, account=account, verdict="crowded")
    elif whole.verdict in (None, "interrupted") and not seat["is_first"]:
        return JobState(job, "ended", f"job {job} ended during its turn", "postponed")
    return whole
