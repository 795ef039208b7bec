"""Runs attacks over a dataset, and sums them up as figures and a report. It knows nothing of jobs."""

from greenfly_evaluation.comparing import compare
from greenfly_evaluation.library import Report, evaluate

__all__ = ["Report", "compare", "evaluate"]
