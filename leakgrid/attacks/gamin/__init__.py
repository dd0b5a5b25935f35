"""GAMIN (Aïvodji et al., 2019): train a surrogate of the target, and a generator against the surrogate."""
