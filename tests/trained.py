"""Small trained models, made once per process, and ways to attack them without a grid."""

from functools import cache, partial
from pathlib import Path

import torch

from leakgrid.core.data import Rows
from leakgrid.core.defense import Job
from leakgrid.core.model import Served
from leakgrid.core.oracle import WhiteBoxOracle
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.plain import Plain
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.games.inversion.game import class_means
from leakgrid.stats.likeness import class_likeness
from leakgrid.training.loop import row_losses
from leakgrid.utils.seeds import seeded

CPU = torch.device("cpu")


@cache
def sample():
    return MnistSample().load(Path())


def job(model, data=None, rows=None, **recipe):
    target, data = model(data=MnistSample(), **recipe), data or sample()
    build, rows = partial(target.build, data), rows or data.private
    return Job(build, target.recipe, data.kind, rows, data.public, len(data.classes), 0, CPU, published=True)


@cache
def network(model, data=None, **recipe):
    return Plain().train(job(model, data, **recipe)).network


def invert(attack, target, data=None, filters=(), outside=None):
    """What the attack found, and the oracle that it spent."""
    data, oracle = data or sample(), WhiteBoxOracle(Served(target, filters), attack.queries)
    with seeded(0, "attack"):
        return attack.invert(oracle, InversionChallenge(data.shape, len(data.classes), CPU, outside)), oracle


def likeness(attack, target, data=None, filters=(), outside=None):
    found, _ = invert(attack, target, data, filters, outside)
    return class_likeness(found.snapshots[max(found.snapshots)], class_means(data or sample())).mean()


def one_view(rows):
    """As `ClippedSum` takes them."""
    return Rows(rows.inputs[:, None], rows.labels[:, None])


def clipped_by_hand(network, rows, clip):
    """The flat sum of the rows' clipped gradients, from one plain backward pass for each."""
    total, weights = 0, [each for each in network.parameters() if each.requires_grad]
    for views, labels in zip(rows.inputs, rows.labels, strict=True):
        loss = row_losses(network(views.clone()), labels).mean()
        gradient = flat(torch.autograd.grad(loss, weights, materialize_grads=True))
        total += gradient * min(1, clip / gradient.norm())
    return total


def flat(totals):
    return torch.cat([total.flatten() for total in totals])
