"""Sending jobs in order. An outage may last for ever here, since it starts no job."""

import threading
import time
from collections import Counter
from collections.abc import Callable

from rlgrid.backends.packing import Pack
from rlgrid.backends.queues import Unreachable
from rlgrid.backends.retries import backoff


class Submissions:
    """A job that is turned away waits, and with it only those that ask for the same resources."""

    def __init__(
        self, send: Callable[[Pack], None], put_off: Callable[[Pack, str], None], pause: float
    ) -> None:
        """`send` may raise Unreachable. `put_off` is told of each job that waits, and why."""
        self._send, self._put_off, self._pause = send, put_off, pause
        self._jobs: list[Pack] = []
        self._reasons: dict[str, str] = {}  # these three are by request
        self._counts = Counter[str]()
        self._next_tries: dict[str, float] = {}
        self._news, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> list[Pack]:
        return list(self._jobs)

    def add(self, job: Pack) -> None:
        self._jobs.append(job)
        self._news.set()

    def hurry(self) -> None:
        self._next_tries = {}
        self._news.set()

    def close(self) -> None:
        self._closed = True
        self._news.set()
        self._thread.join()

    def _work(self) -> None:
        while not self._closed:
            self._news.wait(self._pause if self._jobs else None)
            self._news.clear()
            for job in self.waiting:
                if not self._closed:
                    self._try(job)

    def _try(self, job: Pack) -> None:
        request = job.request
        if time.monotonic() >= self._next_tries.get(request, 0):
            try:
                self._send(job)
            except Unreachable as problem:
                self._counts[request] += 1
                wait = backoff(self._counts[request], self._pause)
                self._next_tries[request] = time.monotonic() + wait
                self._reasons[request] = str(problem)
            else:
                del self._counts[request]
                self._jobs.remove(job)
                return
        self._put_off(job, self._reasons[request])
