"""Games plan the training rows, set the challenge, hold the answers, and score and show the evidence."""
