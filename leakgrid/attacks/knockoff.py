"""Orekondy et al., "Knockoff Nets: Stealing Functionality of Black-Box Models" (2019), random strategy."""

import copy

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.oracle import Oracle
from leakgrid.core.recipe import Recipe
from leakgrid.games.extraction.attack import Copies, ExtractionAttack, ExtractionChallenge
from leakgrid.games.inversion.attack import checkpoints
from leakgrid.training.loop import train
from leakgrid.utils.devices import without_denormals

FIRST_COPY, BATCH, RATE, FEWEST_STEPS = 25, 32, 3e-3, 100
TEMPERATURE = 4.0
SMALLEST_SIDE, LARGEST_SIDE = 8, 32


class Knockoff(ExtractionAttack):
    """Knockoff Nets (Orekondy et al., 2019): train a copy on the model's answers for public rows."""

    name = "knockoff"

    queries: int = Field(
        3200, gt=0, le=10**7, description="Rows sent. Beyond the public ones, it mixes them."
    )
    epochs: int = Field(6, ge=1, le=1000, description="Passes over the answers, each time that they double.")
    repeats: int = Field(1, ge=1, description="Ask about each row so many times, and average the answers.")
    jitter: float = Field(
        0.0, ge=0, description="Noise on each repeat, in the units of the noise's `radius`."
    )

    @model_validator(mode="after")
    def _repeats_can_work(self) -> "Knockoff":
        if self.jitter and self.repeats == 1:
            raise ValueError("jitter changes repeated rows, so it needs repeats of 2 or more")
        if self.repeats > self.queries:
            raise ValueError("repeats cannot be more than queries")
        return self

    @without_denormals()
    def extract(self, oracle: Oracle, challenge: ExtractionChallenge) -> Copies:
        rows = _transfer_set(challenge, self.queries // self.repeats)
        scaling = _Scaling(challenge)
        network = nn.Sequential(scaling, _network(scaling(rows[:1]), challenge)).to(rows.device)
        answers, copies = torch.empty(0, challenge.classes, device=rows.device), {}
        for count in checkpoints(len(rows), FIRST_COPY):
            answers = torch.cat([answers, self._ask(oracle, rows[len(answers) : count], scaling.spread)])
            self._train(network[1], scaling(rows[:count]), answers)
            copies[oracle.used] = copy.deepcopy(network).eval()
        return copies

    def _ask(self, oracle: Oracle, rows: Tensor, spread: Tensor) -> Tensor:
        def nudged() -> Tensor:
            return rows + self.jitter * spread * torch.randn_like(rows) if self.jitter else rows

        return torch.stack([oracle(nudged()) for _ in range(self.repeats)]).mean(0).float()

    def _train(self, network: nn.Module, inputs: Tensor, answers: Tensor) -> None:
        steps = max(FEWEST_STEPS, self.epochs * len(inputs) // BATCH)
        # The smallest scores say much, but only where no output defense has cut them off.
        temperature = torch.where((answers > 0).all(1, keepdim=True), TEMPERATURE, 1.0)
        targets = functional.normalize(answers.clamp(min=0) ** (1 / temperature), p=1)
        batches = torch.randint(len(inputs), (steps, BATCH), device=inputs.device)

        def backward(batch: Tensor) -> None:
            functional.cross_entropy(network(inputs[batch]) / temperature[batch], targets[batch]).backward()

        train(network, Recipe(1, BATCH, RATE, schedule="cosine"), steps, lambda _: batches, backward)


def _transfer_set(challenge: ExtractionChallenge, count: int) -> Tensor:
    """The public rows, then mixtures of two: images are blended, and tables take each cell from either."""
    public = challenge.public
    if count <= len(public) or not challenge.may_alter:
        return public[:count]
    first, second = public[torch.randint(len(public), (2, count - len(public)), device=public.device)]
    if challenge.kind == "images":
        return torch.cat([public, first.lerp(second, torch.rand_like(first[:, :1, :1, :1]))])
    return torch.cat([public, first.where(torch.rand_like(first) < 0.5, second)])


class _Scaling(nn.Module):
    """Rows as a small network takes them: images shrunk, and a table's columns standardised."""

    def __init__(self, challenge: ExtractionChallenge) -> None:
        super().__init__()
        public, self.images = challenge.public, challenge.kind == "images"
        self.mean = public.where(public.isfinite(), torch.nan).nanmean(0).nan_to_num()
        deviation = (public - self.mean).nan_to_num(0, 0, 0).std(0)
        self.spread = torch.ones_like(deviation) if self.images else deviation.where(deviation > 0, 1.0)

    def forward(self, rows: Tensor) -> Tensor:
        rows = ((rows - self.mean) / self.spread).nan_to_num(0, 0, 0).float()
        if not self.images:
            return rows.flatten(1)
        return functional.avg_pool2d(rows, -(-max(rows.shape[2:]) // LARGEST_SIDE), ceil_mode=True)


def _network(example: Tensor, challenge: ExtractionChallenge) -> nn.Module:
    layers: list[nn.Module] = []
    if example.ndim == 4 and min(example.shape[2:]) > SMALLEST_SIDE:
        layers += [nn.Conv2d(example.shape[1], 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
    front = nn.Sequential(*layers, nn.Flatten())
    features = front(example.cpu()).shape[1]
    return nn.Sequential(*front, nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, challenge.classes))
