"""Runs an evaluation in shards, and sums them up."""
