"""Tables, leaderboards and pictures, made from records."""
