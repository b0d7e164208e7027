"""Choosing jobs, and telling the stages of them."""

import heapq
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake.iocontainers import Params
from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobRateLimiter, JobScheduler
from snakemake.settings.types import MaxJobsPerTimespan

from rlgrid import UserError
from rlgrid.backends.hooks import DECIDE, job_id, trains
from rlgrid.backends.packing import Pack, Packer
from rlgrid.backends.patches.local_executor import LocalExecutor, fail
from rlgrid.backends.patches.tools import HooksByRule, change, existing, overrides, patch
from rlgrid.backends.retries import LOCAL_PAUSE, Reason, Tries
from rlgrid.runs.evaluations import folder_of_job


@dataclass
class Slot:
    """The resources of one job, its lead's, which a pack holds until all of its jobs have ended."""

    scheduler_resources: dict[str, Any]  # as Snakemake names them on a job
    pack: Pack
    open: set[Any]


class Scheduler(JobScheduler):
    """Snakemake's scheduler, telling the stages of each job and asking them before each retry."""

    # It weighs every ready job at every turn. Its own cure, a random sample, breaks seed order.
    WINDOW = 100

    def __init__(self, hooks: HooksByRule, workflow: Any, *arguments: Any) -> None:
        super().__init__(workflow, *arguments)
        self.hooks, self._each_stage = hooks, list(dict.fromkeys(hooks.values()))
        self.terminated = False
        self._next_look = 0.0
        self._announced: set[Any] = set()
        self._ready: Collection[Any] = ()
        self._packer = Packer(sends_packs=hasattr(self._executor, "run_pack"))
        self._slots: dict[Any, Slot] = {}  # by job
        self._riders: dict[Any, list[Any]] = {}  # by the job whose runner trains them too
        self._spared: dict[Any, Reason] = {}
        self._tries: dict[Any, Tries] = {}
        self._waiting: dict[Any, float] = {}  # when each may be sent again
        self._turn_began = 0.0
        change(self, job_rate_limiter=_rate_limiter(workflow.scheduling_settings))
        change(self, _lock=threading.RLock())
        if existing(self, "_local_executor"):
            self._local_executor = LocalExecutor(workflow, logger)

        @patch(self._executor)
        def cancel(original: Any) -> None:
            for stage in self._each_stage:
                stage.stopping()
            original()
            if self._local_executor:
                self._local_executor.cancel()

    @overrides
    def schedule(self) -> bool:
        done = threading.Event()
        self._announce()

        def listen() -> None:
            while not done.wait(1):
                if any(stage.has_news() for stage in self._each_stage):
                    self._open_jobs.release()

        threading.Thread(target=listen, daemon=True).start()
        try:
            return bool(super().schedule())
        finally:
            done.set()

    def _announce(self) -> None:
        dag: Any = self.workflow.dag
        jobs = set(filter(trains, dag.needrun_jobs())) - self._announced
        self._announced |= jobs
        self.hooks["train"].scheduling(list(jobs))

    def _revive(self, run: str) -> None:
        dag: Any = self.workflow.dag
        for job in [job for job in self.failed if trains(job) and job_id(job) == run]:
            self.failed.remove(job)
            change(self, _errors=bool(self.failed))
            change(job, attempt=1)
            del self._tries[job]
            dag.ready_jobs.add(job)

    def _most_urgent(self) -> list[Any]:
        dag: Any = self.workflow.dag
        while self._open_jobs.acquire(blocking=False):
            pass  # each ending has asked for a turn, and this one serves them all
        courses = {stage.steer(self._revive) for stage in self._each_stage}
        if "end" in courses:
            raise KeyboardInterrupt
        goes_on = "pause" not in courses
        self._end_waits()
        if held := self.hooks["train"].held_back():
            self._executor.withdraw(held)
            # A run that gets going may lift the hold, but only one that ends wakes the scheduler.
            self._schedule_reevalutation(5)

        def ready() -> Collection[Any]:
            jobs: Collection[Any] = dag.ready_jobs if goes_on else []
            return [j for j in jobs if not (trains(j) and held(job_id(j)))] if held else jobs

        while goes_on and dag.has_unfinished_queue_input_jobs() and self._feed(ready()):
            pass
        self._ready = ready()
        return heapq.nlargest(self.WINDOW, self._ready, key=lambda job: job.priority)

    open_jobs = overrides(property(_most_urgent))

    def _feed(self, ready: Collection[Any]) -> bool:
        dag: Any = self.workflow.dag
        feeding = self.hooks[DECIDE].feed(bool(ready), bool(self.running))
        if feeding == "later":
            self._schedule_reevalutation(1)
        elif feeding == "fed":
            # Snakemake counts a job that is to be retried as running, and would drop it here.
            existing(dag, "_running").difference_update(dag.ready_jobs)
            self.workflow.async_run(dag.update_queue_input_jobs())
            self._announce()
        return feeding == "fed"

    @overrides
    def update_queue_input_jobs(self) -> None:
        """Snakemake would look every ten seconds, while slots stand empty. `_feed` does it."""

    @overrides
    def _schedule_reevalutation(self, delay: float) -> None:
        """Snakemake starts one more timer at every turn, and waits for them all before it exits."""
        now = time.monotonic()
        if not now < self._next_look <= now + delay:
            self._next_look = now + delay
            timer = threading.Timer(delay, self._open_jobs.release)
            timer.daemon = True
            timer.start()

    @overrides
    def job_selector(self, jobs: Collection[Any]) -> list[Any]:
        chosen = list(super().job_selector(jobs))
        packs = self._packer.pack(chosen, self._ready, idle=self.resources["_nodes"])
        for job in chosen:
            if job not in packs:  # it has joined another's
                super()._free_resources(job)
                if self.job_rate_limiter:
                    existing(self.job_rate_limiter, "_jobs").pop()
        for lead, pack in packs.items():
            slot = Slot(dict(lead.scheduler_resources), pack, set(pack.jobs))
            self._slots |= dict.fromkeys(pack.jobs, slot)
        return [job for pack in packs.values() for job in pack.jobs]

    @overrides
    def run(self, jobs: list[Any], executor: Any = None) -> None:
        in_order = sorted(jobs, key=lambda job: -job.priority)
        for pack in dict.fromkeys(self._slots[job].pack for job in in_order):
            for job in pack.jobs:
                try:
                    if job.name in self.hooks:
                        self.hooks[job.name].starting(job)
                except (UserError, OSError) as error:
                    pack.drop(job)
                    fail(self, job, error)
            if pack.jobs:
                self._start(pack, executor or self._executor)
        self._open_jobs.release()  # more may fit, from beyond the window

    def _start(self, pack: Pack, executor: Any) -> None:
        if hasattr(executor, "run_pack"):
            executor.run_pack(pack)
            return
        lead, *riders = pack.jobs
        if riders:
            self._riders[lead] = riders
            runner = " ".join([lead.params.runner, *(f"--mate={job_id(job)}" for job in riders)])
            change(lead, _params=Params(fromdict={"runner": runner}))
        super().run([lead], executor)

    @overrides
    def exit_gracefully(self, *_: Any) -> None:
        """On SIGTERM, Snakemake would wait for weeks of training without telling it to stop."""
        self.terminated = True
        raise KeyboardInterrupt

    def at_once(self) -> Any:
        """No job is chosen meanwhile, so those that follow several endings can share a pack."""
        return self._lock

    def spare(self, job: Any, reason: Reason) -> None:
        """The failure that is about to be reported is not the job's own."""
        self._spared[job] = reason

    @overrides
    def _proceed(self, job: Any) -> None:
        if job in self._riders:
            self._end_riders(job, all_went_well=True)
        else:
            super()._proceed(job)

    @overrides
    def error_callback(self, job: Any) -> None:
        if job in self._riders:
            self._end_riders(job, all_went_well=False)
        else:
            super().error_callback(job)

    def _end_riders(self, lead: Any, all_went_well: bool) -> None:
        change(lead, _params=None)
        with self.at_once():
            for job in [lead, *self._riders.pop(lead)]:
                if all_went_well or folder_of_job(Path.cwd(), job_id(job)).goal.exists():
                    super()._proceed(job)
                else:
                    super().error_callback(job)

    @overrides
    def _free_resources(self, job: Any) -> None:
        if job in self._waiting:
            return
        (slot := self._slots.pop(job)).open.remove(job)
        if not slot.open:
            super()._free_resources(slot)

    @overrides
    def _finish_jobs(self) -> None:
        self._turn_began = time.monotonic()  # jobs that fail together wait together
        ended = [job for job in self._tofinish if job.name in self.hooks]
        super()._finish_jobs()
        for job in ended:
            if job.dag.finished(job):
                self.hooks[job.name].succeeded(job)

    @overrides
    def _handle_error(self, job: Any, postprocess_job: bool = True) -> None:
        pause = self.workflow.remote_execution_settings.seconds_between_status_checks
        is_local = job.is_local or self.workflow.local_exec
        fresh = Tries(LOCAL_PAUSE if is_local else pause, job.restart_times)
        tries, spared = self._tries.setdefault(job, fresh), self._spared.pop(job, "failure")
        wait: float | None = None

        def ask_again(reason: Reason) -> float | None:
            nonlocal wait
            wait = tries.again(spared if reason == "failure" else reason)
            return wait

        if job.name in self.hooks:
            self.hooks[job.name].failed(job, ask_again)
        else:
            ask_again("failure")
        # Snakemake sends it again if this is within its retries, and then adds 1.
        change(job, attempt=job.restart_times + 1 if wait is None else tries.failures)
        if wait:
            self._waiting[job] = self._turn_began + wait
        super()._handle_error(job, postprocess_job)
        if wait:  # it keeps its slot, or a lasting fault would be tried on the whole study at once
            self.workflow.dag.ready_jobs.remove(job)
            self.running.add(job)

    def _end_waits(self) -> None:
        dag: Any = self.workflow.dag
        now = time.monotonic()
        for job in [job for job, due in self._waiting.items() if due <= now]:
            del self._waiting[job]
            self.running.remove(job)
            self._free_resources(job)
            dag.ready_jobs.add(job)
        if self._waiting:
            self._schedule_reevalutation(min(self._waiting.values()) - now)


def _rate_limiter(settings: Any) -> JobRateLimiter | None:
    """Snakemake's default of 100/1s would wake it every second, and hides --max-jobs-per-second."""
    limit, per_second = settings.max_jobs_per_timespan, settings.max_jobs_per_second
    if limit and (limit.max_jobs, limit.timespan) != (100, 1):
        return JobRateLimiter(limit)
    return JobRateLimiter(MaxJobsPerTimespan(per_second)) if per_second else None
