"""Observing which files a job's processes read and write. docs/code.md has the rules.

`site/` runs inside the trainer's Python and writes a journal, from which `watch` makes reads.json.
"""
