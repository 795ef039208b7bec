"""A dataset's files and their labels."""
