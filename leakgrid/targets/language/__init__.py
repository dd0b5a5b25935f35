"""A language model that is given, with its texts and its canaries."""
