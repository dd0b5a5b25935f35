"""Auditing epsilon in one training run (Steinke, Nasr and Jagielski, 2023)."""
