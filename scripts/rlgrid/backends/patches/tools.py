"""Patching that fails, where it would otherwise silently do nothing."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

from rlgrid.backends.hooks import RuleHooks

T = TypeVar("T")
HooksByRule = Mapping[str, RuleHooks]


def existing(owner: Any, name: str) -> Any:
    """Return an attribute, or fail with advice if this release of Snakemake lacks it."""
    if not hasattr(owner, name):
        raise RuntimeError(
            f"rlgrid relies on `{name}` of {owner!r:.100}, which this release of Snakemake or of "
            "its plugin lacks. Install rlgrid again, to get the releases that it names."
        )
    return getattr(owner, name)


def change(owner: Any, **values: Any) -> None:
    """Set attributes, and fail if one of them does not exist yet."""
    for name, value in values.items():
        existing(owner, name)
        setattr(owner, name, value)


def patch(owner: Any, name: str = "") -> Callable[[Callable[..., Any]], None]:
    """Return a decorator that replaces a method. The new one gets the original first."""

    def install(function: Callable[..., Any]) -> None:
        target = name or function.__name__
        setattr(owner, target, partial(function, existing(owner, target)))

    return install


def overrides(method: T) -> T:
    """Mark a method as an override. Defining its class fails if no base class has that name."""

    class Check:
        def __set_name__(self, owner: type, name: str) -> None:
            existing(super(owner, owner), name)
            setattr(owner, name, method)

    return cast(T, Check())
