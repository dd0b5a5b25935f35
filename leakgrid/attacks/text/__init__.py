"""Attacks on language models that were fine-tuned on private texts."""
