"""The HTTP front end. It never imports torch."""
