"""What a call will train, given how it found the runs."""

from rlgrid import UserError
from rlgrid.runs import scoring
from rlgrid.runs.status import LIVE, Status


class Plan:
    def __init__(self, statuses: list[Status], train: bool) -> None:
        self.statuses = statuses
        self.by_id = {status.run.id: status for status in statuses}
        wanted: set[str | None] = set()
        for status in reversed(statuses):  # children first: only they make a parent wanted
            run = status.run
            if (
                train
                and not status.result
                and status.trainable
                and (run.id in wanted or not run.is_parent)
            ):
                wanted |= {run.id, run.parent_id}
        self.to_train = [s for s in statuses if s.run.id in wanted and not s.result]
        # Seed by seed. But those that a dead driver left behind already occupy slots, and those
        # that failed before must not get their trainer held back before the others have had a go.
        ordered = sorted(self.to_train, key=lambda s: (s.state not in LIVE, s.state == "failed"))
        self.priorities = {s.run.id: len(ordered) - index for index, s in enumerate(ordered)}

    def unfinished_parent(self, run: str) -> list[str]:
        parent = self.by_id.get(self.by_id[run].run.parent_id or "")
        return [parent.folder.target] if parent and not parent.result else []

    def check(self, backend: str) -> None:
        """A job on another backend is neither ours to follow, nor safe to duplicate."""
        for status in self.to_train:
            if (job := status.job) and not job.ended and job.backend != backend:
                raise UserError(
                    f"The study has jobs on {job.backend}, such as {job.id} for {status.run}. "
                    "Go on with that profile, or cancel them first. "
                    "If they are long gone, delete the job.json of those runs."
                )

    def write_folders(self) -> None:
        for status in self.statuses:
            if status.job and status.job != status.folder.read_job():
                status.folder.write_job(status.job)
            if status.result and not status.stored:
                scoring.store(status.run, status.folder)
        for status in self.to_train:
            # Also for a live run, which is then scored as we will score it. Its hash is the same.
            status.folder.write_run(status.run)
