"""One module for each attack. docs/development.md has the rules for batches and masks that they all follow."""
