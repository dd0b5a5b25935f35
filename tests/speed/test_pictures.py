"""Augmentation, ResNet-9 and a frozen backbone, each beside the way that it is usually written."""

from dataclasses import replace
from functools import partial
from itertools import count

import pytest
import torch
from torch.nn import functional

from leakgrid.core.data import Data, Pictures
from leakgrid.data.cifar import CLASSES, Cifar10
from leakgrid.targets.trained.backbones import PictureBackbone
from leakgrid.targets.trained.pretrained import Pretrained
from leakgrid.targets.trained.resnet import Resnet9
from leakgrid.training.augmentation import augmented
from leakgrid.training.loop import fit
from leakgrid.utils.seeds import generator


def noise(rows):
    """In CIFAR-10's shape. The time does not depend on what the pictures show."""
    pixels = torch.randint(256, (rows, 3, 32, 32), dtype=torch.uint8, generator=generator(0))
    pictures = Pictures(pixels, torch.arange(rows) % len(CLASSES))
    return Data("images", pictures, pictures[:1], pictures[:1], CLASSES)


def test_augmentation(versus, device, scale):
    images = noise(512 * scale).private.to(device).inputs

    def one(image):
        y, x = torch.randint(7, (2,)).tolist()
        image = functional.pad(image, (3, 3, 3, 3), "replicate")[:, y : y + 32, x : x + 32]
        return image.flip(2) if torch.rand(()) < 0.5 else image

    views = versus(
        "Flips and shifts",
        plain=lambda: torch.stack(list(map(one, images))),
        fast=lambda: augmented(images, ["flip", "shift"]),
        size=f"{len(images):,} pictures",
    )
    assert views.shape == images.shape


def test_resnet9(versus, device, scale):
    data, target = noise(128 * scale), Resnet9(data=Cifar10(), epochs=1)

    def trained(layout, **recipe):
        network = target.build(data).to(device, memory_format=layout)
        fit(network, data.private, replace(target.recipe, **recipe), 0)
        return network

    network = versus(
        "Training resnet9",
        plain=partial(trained, torch.contiguous_format, bfloat16=False),
        fast=partial(trained, torch.channels_last),
        size=f"{len(data.private):,} pictures",
        per="epoch",
        rounds=1,
    )
    assert all(weight.isfinite().all() for weight in network.parameters())


def test_frozen_features(versus, device, scale, tmp_path):
    """The plain side runs the backbone anew for each of the models, in float32."""
    pytest.importorskip("transformers")
    data, runs, models = noise(26 * scale), count(), 3
    target = Pretrained(data=Cifar10(), checkpoint="facebook/dinov2-small", pixels=140)

    @torch.no_grad()
    def anew():
        backbone = PictureBackbone(target._checkpoint, target.pixels).to(device)
        return [torch.cat([*map(backbone, data.private.to(device).inputs.split(128))]) for _ in range(models)]

    def kept():
        folder = tmp_path / str(next(runs))
        return [target.precompute(data, folder, device).private.inputs for _ in range(models)]

    size = f"{len(data.private):,} pictures, {models} models"
    features = versus("Features of dinov2-small", plain=anew, fast=kept, size=size, rounds=1, warm_up=False)
    assert torch.equal(features[0], features[-1])
