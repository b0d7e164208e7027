"""Following and cancelling each run of a pack as if it had a job of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rlgrid.backends.queues import WAITS_IN_PACK, Jobs, JobState
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import PackMarks, mark, marked
from rlgrid.runs.records import Job, JobEnding, PlaceInPack

Places = dict[JobFolder, PlaceInPack]


@dataclass(frozen=True)
class PackedRuns:
    """One backend's access to the marks of its packs. Jobs that are in no pack are left alone."""

    # Finds a pack's marks from the folder and record of one of its runs, and the pack's name.
    open_marks: Callable[[JobFolder, Job, str], PackMarks]

    def states(
        self, jobs: Jobs, job_states: dict[JobFolder, JobState]
    ) -> dict[JobFolder, JobState]:
        """Return each run's own state, given the state of the job that it is in.

        The jobs' states must be read before the marks: an ended job has then left all of its marks.
        """
        states = dict(job_states)
        submitted = {folder: job for folder, job in jobs.items() if job_states[folder].id}
        for pack_marks, places in self._by_pack(submitted):
            marks = pack_marks.all()
            any_started = bool(marked("started", marks))
            for folder, place in places.items():
                states[folder] = _run_state(folder.id, place, states[folder], marks, any_started)
        return states

    def cancel(self, jobs: Jobs) -> None:
        """Give the mark "off", which means cancelled, to these runs. Their packs go on."""
        for marks, places in self._by_pack(jobs):
            for id in {folder.id for folder in places} - _ended_or_cancelled(marks):
                marks.add(mark("off", id))

    def needed_by_others(self, jobs: Jobs) -> dict[JobFolder, Job]:
        """Return those of the jobs whose pack still has runs to work on besides these."""
        needed = {}
        for marks, places in self._by_pack(jobs):
            accounted_for = _ended_or_cancelled(marks) | {folder.id for folder in places}
            for folder, place in places.items():
                if len(accounted_for) < place["runs"]:
                    needed[folder] = jobs[folder]
        return needed

    def _by_pack(self, jobs: Jobs) -> Iterator[tuple[PackMarks, Places]]:
        packs: dict[str, Places] = defaultdict(dict)
        for folder, job in jobs.items():
            if job.seat:
                packs[job.seat["pack"]][folder] = job.seat
        for name, places in packs.items():
            folder = next(iter(places))
            yield self.open_marks(folder, jobs[folder], name), places


def _ended_or_cancelled(pack_marks: PackMarks) -> set[str]:
    marks = pack_marks.all()
    return marked("ended", marks) | marked("off", marks)


def _run_state(
    id: str, place: PlaceInPack, job: JobState, marks: set[str], any_started: bool
) -> JobState:
    """Return one run's state, from its pack's marks and the state of the pack's `job`.

    The mark "off" means cancelled, and "late" that it lost its lane and could not start with the
    job. The verdict "postponed" means that it had no whole turn, which uses no retry. "crowded"
    means that the whole pack failed, which any of its runs may have caused.
    """
    started = mark("started", id) in marks
    ended = mark("ended", id) in marks
    if mark("off", id) in marks and (ended or not started or job.state == "queued"):
        verdict: JobEnding | None = None if started else "postponed"
        return JobState(job.id, "ended", f"it was taken out of job {job.id}", verdict)
    if ended:  # this explanation is shown only if the run's folder has no better one
        where = f"job {job.id} ({place['pack']})"
        return JobState(job.id, "ended", f"its runner ended without a message, in {where}")
    if job.state == "running" and not started:
        return JobState(job.id, "queued", WAITS_IN_PACK)
    if job.state != "ended":
        return job

    # The job has ended before this run did.
    if not started:
        if any_started:
            return JobState(job.id, "ended", f"{job.explanation}, before its turn", "postponed")
        if job.verdict == "interrupted":
            # No run has started. "postponed" would be sent again without limit, but a fault is not.
            return replace(job, fault="machine")
        return job
    if job.verdict == "failed":  # Slurm also says so if a run ran out of memory long before
        advice = f"The job had {place['runs']} runs, and the next takes fewer"
        return replace(job, explanation=f"{job.explanation}. {advice}", verdict="crowded")
    started_with_job = place["is_first"] and mark("late", id) not in marks
    if job.verdict in (None, "interrupted") and not started_with_job:
        return JobState(job.id, "ended", f"job {job.id} ended during its turn", "postponed")
    return job
