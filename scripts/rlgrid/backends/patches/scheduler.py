"""Snakemake's scheduler, extended by packs, the driver's hooks and our rule for retries."""

import heapq
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from snakemake.iocontainers import Params
from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobRateLimiter, JobScheduler
from snakemake.settings.types import MaxJobsPerTimespan

from rlgrid import UserError
from rlgrid.backends.hooks import DECIDE, folder_of, is_training, job_id
from rlgrid.backends.packing import Pack, Packer
from rlgrid.backends.patches.local_executor import LocalExecutor, fail
from rlgrid.backends.patches.tools import HooksByRule, change, existing, overrides, patch
from rlgrid.backends.retries import LOCAL_PAUSE, Reason, Tries


@dataclass
class Reservation:
    """The resources of one job, which a pack holds until all of its jobs have ended."""

    scheduler_resources: dict[str, Any]  # named as on a job, so that Snakemake can free them
    pack: Pack
    unfinished: set[Any]


class Scheduler(JobScheduler):
    # How many ready jobs Snakemake may choose from. It would weigh all at every turn, and its own
    # remedy, a random sample, breaks the order of seeds.
    WINDOW = 100

    def __init__(self, hooks: HooksByRule, workflow: Any, *arguments: Any) -> None:
        super().__init__(workflow, *arguments)
        self.hooks = hooks
        self.terminated = False  # by SIGTERM
        self._all_hooks = list(dict.fromkeys(hooks.values()))
        self._next_wake = 0.0
        self._announced: set[Any] = set()
        self._ready: Collection[Any] = ()
        self._has_queue = hasattr(self._executor, "run_pack")  # whose jobs we send and follow
        self._packer = Packer(sends_packs=self._has_queue)
        self._reservations: dict[Any, Reservation] = {}  # by job
        self._seed_groups: dict[Any, list[Any]] = {}  # by the one job that Snakemake has started
        self._excuses: dict[Any, Reason] = {}
        self._tries: dict[Any, Tries] = {}
        self._waiting: dict[Any, float] = {}  # when each may be sent again
        self._turn_began = 0.0
        change(self, job_rate_limiter=_rate_limiter(workflow.scheduling_settings))
        change(self, _lock=threading.RLock())  # Snakemake takes it again within `paused`
        if existing(self, "_local_executor"):
            self._local_executor = LocalExecutor(workflow, logger)

        @patch(self._executor)
        def cancel(original: Any) -> None:
            for each in self._all_hooks:
                each.stopping()
            original()
            if self._local_executor:
                self._local_executor.cancel()

    @overrides
    def schedule(self) -> bool:
        done = threading.Event()
        self._tell_hooks_of_new_runs()

        def listen() -> None:
            while not done.wait(1):
                if any(each.has_news() for each in self._all_hooks):
                    self._open_jobs.release()

        threading.Thread(target=listen, daemon=True).start()
        try:
            return bool(super().schedule())
        finally:
            done.set()

    def _tell_hooks_of_new_runs(self) -> None:
        dag: Any = self.workflow.dag
        jobs = set(filter(is_training, dag.needrun_jobs())) - self._announced
        self._announced |= jobs
        self.hooks["train"].scheduling(list(jobs))

    def _revive(self, run: str) -> None:
        """Make a failed run ready again with all of its retries, for `rlgrid retry`."""
        dag: Any = self.workflow.dag
        for job in [job for job in self.failed if is_training(job) and job_id(job) == run]:
            self.failed.remove(job)
            change(self, _errors=bool(self.failed))
            change(job, attempt=1)
            del self._tries[job]
            dag.ready_jobs.add(job)

    def _begin_turn(self) -> list[Any]:
        """Begin a turn: ask the hooks, and return the ready jobs with the highest priority."""
        dag: Any = self.workflow.dag
        while self._open_jobs.acquire(blocking=False):
            pass  # each ending has asked for a turn, and this one serves them all
        wishes = {each.steer(self._revive) for each in self._all_hooks}
        if "end" in wishes:
            raise KeyboardInterrupt
        is_paused = "pause" in wishes
        self._release_due_retries()
        if held := self.hooks["train"].held_back():
            if self._has_queue:
                self._executor.withdraw(held)
            # A run that gets going may lift the hold, but only one that ends wakes the scheduler.
            self._schedule_reevalutation(5)

        def ready() -> Collection[Any]:
            jobs: Collection[Any] = [] if is_paused else dag.ready_jobs
            if held:
                return [job for job in jobs if not (is_training(job) and held(job_id(job)))]
            return jobs

        while not is_paused and dag.has_unfinished_queue_input_jobs() and self._feed(ready()):
            pass
        self._ready = ready()
        return heapq.nlargest(self.WINDOW, self._ready, key=lambda job: job.priority)

    open_jobs = overrides(property(_begin_turn))

    def _feed(self, ready: Collection[Any]) -> bool:
        """Let the hooks add runs to the DAG, and return whether they did."""
        dag: Any = self.workflow.dag
        feeding = self.hooks[DECIDE].feed(bool(ready), bool(self.running))
        if feeding == "later":
            self._schedule_reevalutation(1)
        elif feeding == "fed":
            # Snakemake counts a job that is to be retried as running, and would drop it here.
            existing(dag, "_running").difference_update(dag.ready_jobs)
            self.workflow.async_run(dag.update_queue_input_jobs())
            self._tell_hooks_of_new_runs()
        return feeding == "fed"

    @overrides
    def update_queue_input_jobs(self) -> None:
        """Do nothing. Snakemake would look every ten seconds, and `_feed` does at every turn."""

    @overrides
    def _schedule_reevalutation(self, delay: float) -> None:
        """Wake the scheduler after `delay`, unless a timer will do so sooner.

        Snakemake starts one more timer at every turn, and waits for them all before it exits.
        """
        now = time.monotonic()
        if not now < self._next_wake <= now + delay:
            self._next_wake = now + delay
            timer = threading.Timer(delay, self._open_jobs.release)
            timer.daemon = True
            timer.start()

    @overrides
    def job_selector(self, jobs: Collection[Any]) -> list[Any]:
        """Let Snakemake choose jobs, build a pack around each, and return all packs' jobs."""
        chosen = list(super().job_selector(jobs))
        packs = self._packer.pack(chosen, self._ready, idle=self.resources["_nodes"])
        for job in chosen:
            if job not in packs:  # it has joined another job's pack
                super()._free_resources(job)
                if self.job_rate_limiter:
                    existing(self.job_rate_limiter, "_jobs").pop()  # it is no submission
        for job, pack in packs.items():
            reservation = Reservation(dict(job.scheduler_resources), pack, set(pack.jobs))
            self._reservations |= dict.fromkeys(pack.jobs, reservation)
        return [job for pack in packs.values() for job in pack.jobs]

    @overrides
    def run(self, jobs: list[Any], executor: Any = None) -> None:
        in_order = sorted(jobs, key=lambda job: -job.priority)
        for pack in dict.fromkeys(self._reservations[job].pack for job in in_order):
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
        """Hand the pack to a queue's executor, or start one runner for its one seed group."""
        if hasattr(executor, "run_pack"):
            executor.run_pack(pack)
            return
        first, *others = pack.jobs
        if others:
            self._seed_groups[first] = pack.jobs
            options = [f"--with={folder_of(job).relative}" for job in others]
            runner = " ".join([first.params.runner, *options])
            change(first, _params=Params(fromdict={"runner": runner}))
        super().run([first], executor)

    @overrides
    def exit_gracefully(self, *_: Any) -> None:
        """Stop on SIGTERM as on Ctrl-C. Snakemake would wait for the training to end."""
        self.terminated = True
        raise KeyboardInterrupt

    def paused(self) -> Any:
        """Return a lock that halts scheduling, so that jobs reported under it can share a pack."""
        return self._lock

    def excuse_failure(self, job: Any, reason: Reason) -> None:
        """Note that the job's failure, which is about to be reported, is not its own fault."""
        self._excuses[job] = reason

    @overrides
    def _proceed(self, job: Any) -> None:
        if job in self._seed_groups:
            self._end_seed_group(job, all_went_well=True)
        else:
            super()._proceed(job)

    @overrides
    def error_callback(self, job: Any) -> None:
        if job in self._seed_groups:
            self._end_seed_group(job, all_went_well=False)
        else:
            super().error_callback(job)

    def _end_seed_group(self, first: Any, all_went_well: bool) -> None:
        change(first, _params=None)  # drops the `--with` options that `_start` has added
        with self.paused():
            for job in self._seed_groups.pop(first):
                if all_went_well or folder_of(job).goal.exists():
                    super()._proceed(job)
                else:
                    super().error_callback(job)

    @overrides
    def _free_resources(self, job: Any) -> None:
        """Free a pack's resources with its last job. A job that awaits a retry keeps them."""
        if job in self._waiting:
            return
        reservation = self._reservations.pop(job)
        reservation.unfinished.remove(job)
        if not reservation.unfinished:
            super()._free_resources(reservation)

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
        """Ask the job's hooks and its `Tries` whether to send it again, and after what wait."""
        pause = self.workflow.remote_execution_settings.seconds_between_status_checks
        is_local = job.is_local or self.workflow.local_exec
        fresh = Tries(LOCAL_PAUSE if is_local else pause, job.restart_times)
        tries = self._tries.setdefault(job, fresh)
        excuse = self._excuses.pop(job, "failure")
        wait: float | None = None

        def request_retry(reason: Reason) -> float | None:
            nonlocal wait
            wait = tries.again(excuse if reason == "failure" else reason)
            return wait

        if job.name in self.hooks:
            self.hooks[job.name].failed(job, request_retry)
        else:
            request_retry("failure")
        # Snakemake retries only if `attempt` <= `restart_times`, and then adds 1 to `attempt`.
        change(job, attempt=job.restart_times + 1 if wait is None else tries.failures)
        if wait:
            self._waiting[job] = self._turn_began + wait
        super()._handle_error(job, postprocess_job)
        if job.name in self.hooks:  # Snakemake has just recorded a kept output as up to date
            self.workflow.persistence.cleanup(job)
        if wait:  # it keeps its slot, or a lasting fault would be tried on the whole study at once
            self.workflow.dag.ready_jobs.remove(job)
            self.running.add(job)

    def _release_due_retries(self) -> None:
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
    """Return the limit on submissions that the user has set, if any.

    Snakemake's default of 100/1s counts as unset: it would wake the scheduler every second, and
    override --max-jobs-per-second.
    """
    limit, per_second = settings.max_jobs_per_timespan, settings.max_jobs_per_second
    if limit and (limit.max_jobs, limit.timespan) != (100, 1):
        return JobRateLimiter(limit)
    return JobRateLimiter(MaxJobsPerTimespan(per_second)) if per_second else None
