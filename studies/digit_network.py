"""The scikit-learn network on which LiRA is compared, as a torch module, and its rows."""

from pathlib import Path

from torch import nn

from leakgrid.core.data import Rows
from leakgrid.core.recipe import Recipe
from leakgrid.data.mnist import MnistSample
from leakgrid.targets.trained.classifiers import FeedForward

MEMBERS, EPOCHS = 2500, 30
RECIPE = Recipe(EPOCHS, batch_size=200, learning_rate=1e-3)
"""MLPClassifier's defaults."""


def digits() -> Rows:
    rows = MnistSample().load(Path()).private[: 2 * MEMBERS]
    return Rows((rows.inputs.flatten(1) + 1) / 2, rows.labels)


def network() -> nn.Module:
    """MLPClassifier's layers and initial weights."""
    layers = [nn.Linear(784, 200), nn.Linear(200, 200), nn.Linear(200, 10)]
    for layer in layers:
        bound = (6 / (layer.in_features + layer.out_features)) ** 0.5
        for parameter in layer.parameters():
            nn.init.uniform_(parameter, -bound, bound)
    return FeedForward(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
