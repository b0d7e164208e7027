"""The user's code: which files a command can reach, and whether they have changed."""

from rlgrid.code.reach import Code

__all__ = ["Code"]
