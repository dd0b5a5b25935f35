"""Attacks: each turns an oracle and a challenge into evidence, and never grades it."""
