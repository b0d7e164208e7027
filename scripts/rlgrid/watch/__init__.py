"""Observing which files a job's processes read and write. docs/code.md has the rules.

`site/` runs inside the trainer's own Python and writes a journal. The runner turns that into the
job's reads.json.
"""
