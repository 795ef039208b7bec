"""Two published studies, repeated as evaluations."""
