"""Leases jobs, batches them and supervises the process that runs them. It computes nothing itself."""
