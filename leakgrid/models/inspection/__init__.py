"""What a model's file holds, found without running it."""
