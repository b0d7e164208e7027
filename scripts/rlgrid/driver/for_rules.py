"""The `study` that rules see. Its runs may be known only once the call is under way."""

from collections.abc import Callable
from typing import Any

from rlgrid.driver.deciding import Deciding
from rlgrid.driver.plan import Plan


class StudyForRules:
    """The study, with helpers that wait for `decide` while results may add runs."""

    def __init__(self, plan: Plan, deciding: Deciding) -> None:
        self._plan, self._deciding = plan, deciding

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan.study, name)

    def expand(self, pattern: str) -> list[str] | list[Callable[[Any], list[str]]]:
        if self._plan.study.is_settled and not self._plan.study.seed_rounds:
            return self._plan.study.expand(pattern)
        return [lambda _: self._deciding.awaited() or self._plan.study.expand(pattern)]

    def results(self, wildcards: Any) -> list[str]:
        if self._deciding.is_open:
            return self._deciding.awaited()
        return self._plan.study.results(wildcards)
