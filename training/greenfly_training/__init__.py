"""Trains the small built-in architectures, plainly or on adversarial examples."""
