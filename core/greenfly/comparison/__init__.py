"""Compares two evaluations image by image. It needs no torch, so the API can do it too."""
