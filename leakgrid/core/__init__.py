"""Contracts and tools that every component builds on."""
