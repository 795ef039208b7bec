"""Requests, replies and model lists as pydantic models, declared once for every interface."""
