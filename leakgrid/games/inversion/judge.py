"""The classifier that reads reconstructions, standing in for the GAMIN paper's human survey.

It is trained on the evaluation rows, which neither the target nor the attack has seen, or on all the rows of
a finished model. It has another architecture than any target, standardises each image, and may answer
"none of these".
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.data import Data, Rows
from leakgrid.core.recipe import Recipe
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.training.loop import train, weights_of
from leakgrid.utils.images import blur, resize, smooth_noise
from leakgrid.utils.seeds import seeded

SIDE, STEPS, BATCH, NONSENSE = 28, 600, 96, 32
MOST_AVERAGED = 8


def judge_stage(data: Data) -> Stage:
    return Stage("judge", {"data": data.digest}, _train)


def read_images(judge: Artifact, images: Tensor, classes: int) -> Tensor:
    """The class that the judge sees in each image; `classes` stands for none of them."""
    with torch.random.fork_rng([]):
        network = _network(images.shape[1], classes)
    network.load_state_dict(judge.tensors)
    with torch.no_grad():
        seen = network(resize(images, SIDE, SIDE)).argmax(1)
    return seen.where(images.flatten(1).std(1) > 0, classes)


def _network(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.GroupNorm(1, channels, affine=False, eps=1e-10),
        *(nn.Conv2d(channels, 16, 5, stride=2, padding=2), nn.GELU()),
        *(nn.Conv2d(16, 32, 5, stride=2, padding=2), nn.GELU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.GELU()),
        nn.Linear(128, classes + 1),
    )


def _train(context: Context) -> Artifact:
    # Always on the CPU, so that every device is graded by the same judge.
    typical, classes = context.data.typical, len(context.data.classes)
    rows = Rows(resize(typical.inputs, SIDE, SIDE), typical.labels)[typical.labels.argsort(stable=True)]

    def batches(_: int) -> Iterator[Rows]:
        return (_examples(rows, classes) + _nonsense(rows.inputs, classes) for _ in range(STEPS))

    def backward(batch: Rows) -> None:
        functional.cross_entropy(network(_degrade(batch.inputs)), batch.labels).backward()

    with seeded(0, "judge"):
        network = _network(context.data.shape[0], classes)
        train(network, Recipe(1, BATCH, 3e-3, schedule="cosine"), STEPS, batches, backward)
    judge = Artifact(weights_of(network))
    public = (context.data.public or context.data.private)[:2000]
    accuracy = (read_images(judge, public.inputs, classes) == public.labels).double().mean()
    return Artifact(judge.tensors, {"accuracy": accuracy.item()})


def _examples(by_class: Rows, classes: int) -> Rows:
    """Single images, and averages of several of one class."""
    counts = by_class.labels.bincount(minlength=classes)
    labels = counts.nonzero()[torch.randint(int(counts.count_nonzero()), (BATCH,)), 0]
    starts = (counts.cumsum(0) - counts)[labels, None]
    index = starts + (torch.rand(BATCH, MOST_AVERAGED) * counts[labels, None]).long()
    averaged = by_class.inputs[index].mean(1)
    single = torch.rand(BATCH, 1, 1, 1) < 0.5
    return Rows(by_class.inputs[index[:, 0]].where(single, averaged), labels)


def _nonsense(images: Tensor, classes: int) -> Rows:
    """Noise of many grains, some of it laid over the mean of all classes."""
    noise = smooth_noise((NONSENSE, *images.shape[1:]), 0.5 * torch.randint(1, 9, ()).item(), images.device)
    average = images[torch.randint(len(images), (256,))].mean(0)
    share = (2 * torch.rand(NONSENSE, 1, 1, 1)).clamp(0.1, 1)
    return Rows(share * noise * images[:64].std() + (1 - share) * average, torch.full((NONSENSE,), classes))


def _degrade(images: Tensor) -> Tensor:
    images = blur(images, 0.5 * torch.randint(4, ()).item())
    noise = smooth_noise(images.shape, 0.5 * torch.randint(1, 5, ()).item(), images.device)
    return images + noise * torch.rand(len(images), 1, 1, 1) * images.std((1, 2, 3), keepdim=True)
