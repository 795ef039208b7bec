"""Where models come from: Greenfly itself, the operator's list, or a module in the user's own program."""
