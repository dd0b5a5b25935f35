"""Attribute inference: what a model tells about one hidden column of the people that it was trained on."""
