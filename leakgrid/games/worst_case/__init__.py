"""Membership of the rows that are easiest to find (Aerni, Zhang and Tramèr, 2024)."""
