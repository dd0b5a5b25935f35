"""Games plan the training set, set the challenge, hold the answers and score the evidence."""
