"""Photos as users save them, 8-bit pixels, and the pictures that a reply links to."""
