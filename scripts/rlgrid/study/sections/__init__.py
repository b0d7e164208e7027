"""The sections of a study file as pydantic models. `study_file.py` has the top level.

The docstrings of the models and their fields go into study.schema.json, for editors to show.
"""
