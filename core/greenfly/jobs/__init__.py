"""The life of a job, written once for both stores."""
