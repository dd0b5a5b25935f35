"""Does a picture show a training photo, or only its class?"""

from torch import Tensor
from torch.nn import functional

from leakgrid.core.data import Data
from leakgrid.stats.intervals import Interval, rate_interval
from leakgrid.stats.likeness import nearest_is_trained


def record_test(pictures: Tensor, places: Tensor, data: Data) -> Interval | None:
    """The share of those classes whose picture is nearest to a training photo, among as many unseen ones.

    A class is one trial, since all its photos face the same picture. Nearness is correlation, with what all
    classes share taken off, as for likeness. Classes that lack either kind of photo are left out.
    """
    sides = data.private, data.evaluation
    usual = sum(rows.inputs.sum(0) for rows in sides) / sum(map(len, sides))
    trials = []
    for place, drawn in zip(places, _directions(pictures - pictures.mean(0)), strict=True):
        photos = [rows.inputs[rows.labels == place] for rows in sides]
        if all(map(len, photos)):
            trials.append(nearest_is_trained(*(-_directions(side - usual) @ drawn for side in photos)))
    return rate_interval(sum(trials), len(trials)) if trials else None


def _directions(images: Tensor) -> Tensor:
    flat = images.flatten(1).double()
    return functional.normalize(flat - flat.mean(1, keepdim=True))
