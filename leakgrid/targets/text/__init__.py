"""Texts, and the language models that are trained on them."""
