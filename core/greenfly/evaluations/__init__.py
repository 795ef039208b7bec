"""Evaluations: a list of attacks over a dataset."""
