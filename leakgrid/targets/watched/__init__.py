"""A user's own DP-SGD loop, which leakgrid watches as it trains."""
