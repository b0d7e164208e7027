"""Submitting packs in order, on a thread of their own.

A pack that cannot be submitted for now is tried again without limit, since that starts no job.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable

from rlgrid.backends.packing import Pack
from rlgrid.backends.queues import Unreachable
from rlgrid.backends.retries import backoff


class Submissions:
    """The packs still to be sent. One that is turned away delays only those with its request."""

    def __init__(
        self, send: Callable[[Pack], None], on_wait: Callable[[Pack, str], None], pause: float
    ) -> None:
        """Start the thread. If `send` raises Unreachable, `on_wait` gets the pack and the text."""
        self._send = send
        self._on_wait = on_wait
        self._pause = pause
        self._packs: list[Pack] = []
        # These three are by request.
        self._reasons: dict[str, str] = {}
        self._failures = Counter[str]()
        self._next_tries: dict[str, float] = {}
        self._wake = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> list[Pack]:
        return list(self._packs)

    def add(self, pack: Pack) -> None:
        self._packs.append(pack)
        self._wake.set()

    def try_now(self) -> None:
        """Cut short the waits of all packs that were turned away."""
        self._next_tries = {}
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()

    def _work(self) -> None:
        while not self._closed:
            self._wake.wait(self._pause if self._packs else None)
            self._wake.clear()
            for pack in self.waiting:
                if not self._closed:
                    self._send_if_due(pack)

    def _send_if_due(self, pack: Pack) -> None:
        request = pack.request
        if time.monotonic() >= self._next_tries.get(request, 0):
            try:
                self._send(pack)
            except Unreachable as problem:
                self._failures[request] += 1
                wait = backoff(self._failures[request], self._pause)
                self._next_tries[request] = time.monotonic() + wait
                self._reasons[request] = str(problem)
            else:
                del self._failures[request]
                self._packs.remove(pack)
                return
        self._on_wait(pack, self._reasons[request])
