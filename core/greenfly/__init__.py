"""Greenfly: adversarial examples as a service."""
