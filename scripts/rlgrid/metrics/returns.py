"""All the returns of one run. A temporary database sorts them on disk once they are many."""

import math
import sqlite3
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, groupby, pairwise

from rlgrid.metrics.curve import Curve

MOST_POINTS = 10_000


class Returns:
    """SQLite stores NaN as NULL."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE returns (step INT, value REAL, source INT, serial INT)")

    def close(self) -> None:
        self._db.close()

    def add(self, rows: Iterable[tuple[int, float, int, int]]) -> None:
        """Each row is a step, a return, a number for its source, and a number that rises."""
        self._db.executemany("INSERT INTO returns VALUES (?, ?, ?, ?)", rows)

    def void(self, from_step: int, before: int, source: int | None = None) -> None:
        """The trainer went back to a checkpoint: forget what it had logged from there on."""
        self._db.execute(
            "DELETE FROM returns WHERE step >= ? AND serial < ? AND source = ifnull(?, source)",
            (from_step, before, source),
        )

    def shift(self, by: int, since: int, source: int | None = None) -> None:
        if by:
            self._db.execute(
                "UPDATE returns SET step = step + ? WHERE serial >= ? "
                "AND source = ifnull(?, source)",
                (by, since, source),
            )

    def drop_step_0(self, since: int) -> None:
        self._db.execute("DELETE FROM returns WHERE step <= 0 AND serial >= ?", (since,))

    def cut(self, step: int) -> None:
        self._db.execute("DELETE FROM returns WHERE step > ?", (step,))

    def written_by(self, source: int, since: int) -> tuple[Sequence[int], Sequence[int]]:
        """Their steps and serials, in the order of writing."""
        query = "SELECT step, serial FROM returns WHERE source = ? AND serial >= ? ORDER BY rowid"
        both = array("q", chain.from_iterable(self._db.execute(query, (source, since))))
        return both[::2], both[1::2]

    def earliest(self, since: int, before: int, most: int) -> list[tuple[int, float | None]]:
        """The first returns past step 0, by step."""
        return self._db.execute(
            "SELECT step, value FROM returns WHERE step > 0 AND serial >= ? AND serial < ? "
            "ORDER BY step, serial LIMIT ?",
            (since, before, most),
        ).fetchall()

    def lowest_step(self, since: int = 0, from_step: int = -(2**63)) -> int | None:
        query = "SELECT min(step) FROM returns WHERE serial >= ? AND step >= ?"
        step: int | None = self._db.execute(query, (since, from_step)).fetchone()[0]
        return step

    def step_before(self, step: int, before: int = 2**62) -> int:
        query = "SELECT ifnull(max(step), 0) FROM returns WHERE step < ? AND serial < ?"
        return int(self._db.execute(query, (step, before)).fetchone()[0])

    def last_number(self) -> int | None:
        """The step of the last return that is not NaN."""
        query = "SELECT max(step) FROM returns WHERE value NOT NULL"
        step: int | None = self._db.execute(query).fetchone()[0]
        return step

    def nans_after(self, step: int | None) -> tuple[int, int]:
        """The first step and the number of the NaNs past `step`, or of all."""
        query = "SELECT min(step), count(*) FROM returns WHERE :step IS NULL OR step > :step"
        first, count = self._db.execute(query, {"step": step}).fetchone()
        return first, count

    def longest_nan_gap(self) -> int:
        """The most NaNs in a row that have a number on either side."""
        rows = self._db.execute("SELECT value IS NULL FROM returns ORDER BY step, serial")
        streaks = ((nan, sum(1 for _ in streak)) for (nan,), streak in groupby(rows))
        next(streaks)
        return max((length for (nan, length), _ in pairwise(streaks) if nan), default=0)

    def longest_pause(self) -> int:
        """The most steps that went by before a return."""
        rows = self._db.execute("SELECT 0 AS step UNION SELECT step FROM returns ORDER BY step")
        return max((int(b - a) for (a,), (b,) in pairwise(rows)), default=0)

    def curve(self, last_step: int, diverged: bool) -> Curve:
        """No row spans the start of the last tenth or the last step, so both scores are exact."""
        last = self.last_number()
        query = "SELECT min(step), count(value) FROM returns WHERE value NOT NULL"
        first, count = self._db.execute(query).fetchone()
        width = 1 if count <= MOST_POINTS else (last - first) // MOST_POINTS + 1
        groups = self._db.execute(
            "SELECT max(step), avg(value), count(*) FROM returns WHERE value NOT NULL "
            "GROUP BY step / :width, 10 * step > 9 * :last, step = :last ORDER BY 1",
            {"width": width, "last": last},
        ).fetchall()
        if diverged:
            groups.append((self.nans_after(last)[0], None, 1))
        rows = [(step, math.nan if mean is None else mean) for step, mean, _ in groups]
        return Curve(rows, last_step, [count for *_, count in groups])
