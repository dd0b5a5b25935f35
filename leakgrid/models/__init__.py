"""Models that were trained elsewhere: one adapter for each way of asking them."""
