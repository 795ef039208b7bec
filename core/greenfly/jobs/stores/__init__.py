"""Where job records live: SQLite on one machine, Redis on several."""
