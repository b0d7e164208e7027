"""One further metric, joined across attempts and phases as the returns were."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rlgrid.metrics.counting import restarts
from rlgrid.metrics.course import Part, Seam
from rlgrid.metrics.gathering import Gatherer, Stream, Values
from rlgrid.metrics.log import NUMBERED_PHASE, Log

Steps = NDArray[np.int64]
Block = tuple[Steps, NDArray[np.float64]]

NEVER = 2**63 - 1
# A metric whose steps differ from those of the returns around it by this factor counts otherwise.
OTHER_COUNT = 1.5


class Aligned:
    """Its steps and values in blocks, the last logged first. It can be gone through repeatedly."""

    def __init__(
        self, log: Log, gatherer: Gatherer, parts: Sequence[Part], name: str, used: set[int]
    ) -> None:
        """`used` holds the numbers of the streams that count."""
        self._log, self._gatherer, self._parts, self._used = log, gatherer, parts, used
        self._streams = [Stream(*origin) for origin in gatherer.streams]
        self._attempts = {
            index: gathered
            for index, gathered in gatherer.metrics[name].items()
            if gathered.streams & used and (parts[index].returns or not self._is_unclear(index))
        }
        self._end = self._end_of_own_count() if log.has_many_counts else None
        self._bases = {index: parts[index].base for index in self._attempts}
        if self._end is not None:
            self._count_on()

    def __iter__(self) -> Iterator[Block]:
        if self._end is None:
            yield from self._joined()
            return
        tops = [(int(steps.max()), len(steps)) for steps, _ in self._joined()]
        top, left = max(tops, default=(0, 0))[0], sum(size for _, size in tops)
        count = left
        for steps, values in self._joined():
            left -= len(steps)
            # Values that were all logged without a step have only their order.
            shares = steps / top if top > 0 else (left + 1 + np.arange(len(steps))) / count
            yield np.rint(shares * self._end).astype(np.int64), values

    def _is_unclear(self, index: int) -> bool:
        """Without a return, nothing shows whether a count that began again was a fresh start."""
        again = self._parts[index].anew or self._log.settings["resumed_count"] == "from_zero"
        return again and any(part.returns for part in self._parts[:index])

    def _joined(self) -> Iterator[Block]:
        ceiling = NEVER  # the first step that a later attempt has made void
        by_stream = np.full(len(self._streams), NEVER)
        for index, part in reversed(list(enumerate(self._parts))):
            lowest = NEVER
            for steps, block in self._blocks(index) if index in self._attempts else ():
                steps = steps + self._bases[index]
                kept = steps < np.minimum(by_stream[block["stream"]], ceiling)
                if index and not part.anew and self._end is None:
                    kept &= steps > self._bases[index]  # a greeting at step 0
                if kept.any():
                    lowest = min(lowest, int(steps[kept].min()))
                    yield steps[kept], block["value"][kept]
            if self._end is None or lowest > 0 or part.anew:  # or it is logged without steps
                ceiling = min(ceiling, lowest)
            if part.goes_on is not None and self._end is None:
                # A file that is written again from the start says nothing of the other files.
                unsure = part.anew and part.rewritten
                void = [not unsure or s.source in part.rewritten for s in self._streams]
                by_stream[void] = np.minimum(by_stream[void], part.goes_on + 1)

    def _logged(self, index: int) -> Iterator[Values]:
        gathered = self._attempts[index]
        for block in self._gatherer.blocks(gathered):
            if not gathered.streams <= self._used:
                block = block[np.isin(block["stream"], list(self._used))]
            if len(block):
                yield block

    def _blocks(self, index: int) -> Iterator[tuple[Steps, Values]]:
        part = self._parts[index]
        resumed = part.resumes_if_rewritten if part.rewritten else part.resumes
        if not part.seams and not (resumed and self._attempts[index].goes_back):
            yield from ((block["step"], block) for block in self._logged(index))
            return
        whole = np.concatenate(list(self._logged(index))[::-1])
        steps, kept = whole["step"].copy(), np.ones(len(whole), bool)
        for streams, seams in self._writers(index):
            own = np.isin(whole["stream"], streams).nonzero()[0]
            steps[own], kept[own] = self._untangled(whole[own], seams, part)
        yield steps[kept], whole[kept]

    def _writers(self, index: int) -> Iterator[tuple[list[int], list[Seam] | None]]:
        """Each one's streams, and the seams of the returns that were logged among them."""
        seams, known = self._parts[index].seams, self._gatherer.writers
        by_origin = {
            (self._streams[n].source, self._streams[n].worker): w for n, w in known.items()
        }
        groups: dict[int | tuple[str, str], list[int]] = {}
        for number in self._attempts[index].streams & self._used:
            source, _, worker, _ = self._streams[number]
            writer = by_origin.get((source, worker))
            if writer is None and self._log.is_by_time and seams:
                writer = seams[0].writer
            key = (NUMBERED_PHASE.sub("", source), worker) if writer is None else writer
            groups.setdefault(key, []).append(number)
        for key, streams in groups.items():
            among = isinstance(key, int) and self._end is None
            yield streams, [seam for seam in seams if seam.writer == key] if among else None

    def _untangled(
        self, values: Values, seams: list[Seam] | None, part: Part
    ) -> tuple[Steps, NDArray[np.bool_]]:
        logged, serials = values["step"], values["serial"]
        steps, kept = logged.copy(), np.ones(len(values), bool)
        resumes: dict[int, int] = {}  # by index, the step at which the trainer went on
        for seam in seams or ():
            after = (serials > seam.after) | ((serials > seam.before) & (logged < seam.high))
            index = int(after.argmax()) if after.any() else len(values)
            steps[index:] += seam.added
            if seam.goes_on is not None:
                resumes[index] = min(seam.goes_on, resumes.get(index, NEVER))
        if seams is None:
            steps += self._phase_offsets(values, part)
        setbacks = (steps[1:] < steps[:-1]).nonzero()[0] + 1
        rewritten = self._streams[values["stream"][0]].source in part.rewritten
        if len(setbacks) <= (part.resumes_if_rewritten if rewritten else part.resumes):
            resumes = dict.fromkeys(setbacks.tolist(), NEVER) | resumes
        for index, goes_on in resumes.items():
            if goes_on:  # step 0 is then a greeting
                kept[index:] &= logged[index:] > 0
            again = steps[index:][kept[index:]].min(initial=NEVER)
            kept[:index] &= (steps[:index] < again) & (steps[:index] <= goes_on)
        return steps, kept

    def _phase_offsets(self, values: Values, part: Part) -> Steps:
        """For a metric that is not logged among the returns: by its file's name, or its steps."""
        logged, offsets = values["step"], np.zeros(len(values), np.int64)
        phases = [seam for seam in part.seams if seam.added]
        phases = [seam for seam in phases if seam.writer == phases[0].writer]
        if not phases:
            return offsets
        ends = list(accumulate(seam.added for seam in phases))
        names = [NUMBERED_PHASE.findall(seam.source) for seam in phases]
        if self._end is None and all(names):
            for number, stream in enumerate(self._streams):
                if (name := NUMBERED_PHASE.findall(stream.source)) in names:
                    offsets[values["stream"] == number] = ends[names.index(name)]
            if offsets.any():
                return offsets
        falls = restarts(logged.tolist())
        if len(setbacks := (logged[1:] < logged[:-1]).nonzero()[0] + 1) == len(phases):
            falls = setbacks.tolist()
        for index, end in zip(falls, ends, strict=False):
            offsets[index:] = end if self._end is None else (logged + offsets)[:index].max() + 1
        return offsets

    def _end_of_own_count(self) -> int | None:
        """If its steps are not the run's: the run's step when it was last logged."""
        index = max((i for i in self._attempts if self._parts[i].leg.first), default=None)
        if index is None:
            return None
        part, last = self._parts[index], next(self._logged(index))[-1]
        step, serial, clock = int(last["step"]), int(last["serial"]), int(last["clock"])
        phases = [seam for seam in part.seams if seam.writer == part.seams[0].writer]
        offset = part.base + sum(seam.added for seam in phases if seam.after <= serial)
        first = part.leg.first - part.base
        latest = max(clock + (part.leg.gap or first), first)
        if serial == part.returns.stop:
            latest = max(latest, part.leg.last - offset)
        begins_phase = any(seam.before < serial <= seam.after for seam in phases)
        if (begins_phase or clock <= OTHER_COUNT * step) and step <= OTHER_COUNT * latest:
            return None
        return min(latest + offset, part.leg.last)

    def _count_on(self) -> None:
        """A count of its own that begins again, while the run goes on, adds to the earlier one."""
        beginning, reached, base = None, 0, 0
        for index in self._attempts:
            spans = [(int(s.min()), int(s.max())) for s, _ in self._blocks(index) if len(s)]
            low, high = min(spans, default=(0, 0))[0], max((b for _, b in spans), default=0)
            if beginning is None or self._parts[index].anew:
                beginning, base = low, 0
            elif low <= beginning and reached:
                base = reached + (low <= 0)
            self._bases[index], reached = base, base + high
