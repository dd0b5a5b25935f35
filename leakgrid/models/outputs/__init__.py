"""From whatever a model returns to probabilities of named classes."""
