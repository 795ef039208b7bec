"""Runs attacks over a dataset, and sums them up as figures and a report. It knows nothing of jobs."""
