"""A network that the user's own function builds."""
