"""Audit a model that was trained elsewhere."""
