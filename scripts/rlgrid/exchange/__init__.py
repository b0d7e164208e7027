"""Runs that go to or come from other people.

`merging` takes in a colleague's copy of a study. `archiving` writes the zip for a reviewer, from
`study_copy`, `run_copies`, `used_code` and `setup_files`. `cleaning` makes it anonymous.
"""
