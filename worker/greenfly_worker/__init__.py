"""Claims jobs, batches them and runs them."""
