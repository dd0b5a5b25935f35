"""The exposure game: plant canaries in a text, then see how far the trained model favours them."""

from leakgrid.benchmark.games.exposure.game import ExposureGame

__all__ = ["ExposureGame"]
