"""Random pictures that an attacker can draw with no outside data, and how the answers choose among them."""
