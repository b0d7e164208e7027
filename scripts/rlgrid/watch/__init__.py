"""Observing which files a job's processes read and write. docs/code.md has the rules.

1. `watch` sets a command up to be observed.
2. `site/` runs inside the trainer's own Python, and appends what that does to a journal.
3. `journal` parses the journals, and `unseen` adds the files that no Python could see being read.
4. `reads_builder` gives each file its version, and `watch` stores them as the job's reads.json.
"""
