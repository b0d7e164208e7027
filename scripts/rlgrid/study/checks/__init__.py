"""Checks that a study's runs can be trained, told apart and evaluated, before any is queued."""
