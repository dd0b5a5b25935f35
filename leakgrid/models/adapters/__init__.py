"""One adapter for each way of querying a given model."""
