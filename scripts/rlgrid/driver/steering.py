"""The driver's side of `rlgrid stop` and `rlgrid retry`."""

from collections.abc import Callable
from contextlib import suppress

from rlgrid import UserError
from rlgrid.driver.plan import Plan
from rlgrid.runs.folder import driver_lock
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.terminal import console, errors, names


class Steering:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._inbox = Inbox(driver_lock(plan.root, plan.study.name))
        self._stops = stop_requests(plan.root)
        self._earlier_stops: set[str] = set()
        self.is_listening = False  # only a call that holds the study's lock is
        self._open: set[str] = set()  # the call's runs that have not finished
        self.stopped: set[str] = set()
        self.stops_study = False

    def listen(self) -> None:
        """Drop the requests left for an earlier call. The caller holds the study's lock."""
        self._inbox.clear()
        self._earlier_stops = self._stops.all()
        self.is_listening = True

    def begin(self, runs: set[str]) -> None:
        """Tell `rlgrid stop` and `retry` of runs that are to train, and lift earlier stops."""
        self._open |= runs
        for run in runs & self._earlier_stops:
            self._stops.discard(run)
        self._earlier_stops -= runs
        with suppress(OSError):  # a full disk fails runs, and not the call
            self._inbox.announce(self._open)

    def finished(self, run: str) -> None:
        self._open.discard(run)
        self.stopped.discard(run)

    def give_up(self, run: str) -> None:
        """Tell `rlgrid retry` that the run gets no more jobs unless it asks."""
        with suppress(OSError):
            self._inbox.dropped.add(run)

    def has_news(self) -> bool:
        return bool(self._inbox.asked_to_stop or self._new_stops() or self._inbox.retries.all())

    def hear_stops(self) -> None:
        """Note and announce new requests to stop runs, or the whole study."""
        if self._inbox.asked_to_stop and not self.stops_study:
            self.stops_study = True
            console.print("`rlgrid stop`: the runs save and stop, then this call.", style="yellow")
            for run in self._open:
                self._stops.add(run)
        if new := self._new_stops():
            self.stopped |= new
            for run in new:
                self.give_up(run)
            if not self.stops_study:
                console.print(
                    f"`rlgrid stop`: {self._names(new)} will not go on in this call, "
                    "unless you type `rlgrid retry`.",
                    style="yellow",
                )

    def hear_retries(self, take_back: Callable[[str], None]) -> None:
        """Call `take_back` for each run that `rlgrid retry` has asked for."""
        taken = set()
        for run in self._inbox.retries.all():
            if run in self._open and not self.stops_study:
                try:
                    take_back(run)
                except (UserError, OSError) as error:
                    errors.print(f"Error: `rlgrid retry`: {error}", style="red")
                else:
                    self.stopped.discard(run)
                    self._stops.discard(run)
                    self._inbox.dropped.discard(run)
                    self._inbox.taken.add(run)
                    taken.add(run)
            self._inbox.retries.discard(run)  # last, as `rlgrid retry` then reads the answer
        if taken:
            console.print(f"`rlgrid retry`: taking back {self._names(taken)}.", style="yellow")

    def _new_stops(self) -> set[str]:
        return (self._stops.all() & self._open) - self.stopped

    def _names(self, runs: set[str]) -> str:
        return names([self._plan.by_id[run].run for run in sorted(runs)])
