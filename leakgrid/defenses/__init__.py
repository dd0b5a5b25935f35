"""Ways to train a model privately, or to filter what it answers."""
