"""What a call will cost, which a dry run ends with.

`like_runs` finds the finished runs to judge by, `estimate` adds up the work and plays its
schedule, and `summary` prints that.
"""
