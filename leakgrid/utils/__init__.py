"""Plumbing that knows nothing of models or attacks: files, hashes, seeds and devices."""
