"""DP-SGD with nothing but epsilon given, beside published figures: `dp_sgd_accuracy.py [DATA ...]`.

Each model trains on all the training rows. The defaults were chosen on the validation rows, which are the
public half of each test set. The evaluation rows are the other half.
"""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from leakgrid.benchmark.grid import read_grid
from leakgrid.benchmark.loading import Loader
from leakgrid.core.data import Data
from leakgrid.core.defense import Job
from leakgrid.core.model import Served
from leakgrid.core.target import Target
from leakgrid.defenses.dp_sgd import DpSgd

CASES = {
    "mnist": ({"model": "tanh-cnn"}, 3, 0.981),
    "fashion-mnist": ({"model": "tanh-cnn"}, 3, 0.860),
    "cifar-10": ({"model": "pretrained", "checkpoint": "facebook/dinov2-small", "pixels": 140}, 2, 0.924),
}
"""The target, the epsilon, and the accuracy that Tramèr and Boneh (2021) published."""
SEEDS = (0, 1, 2)


def loaded(table: dict) -> tuple[Target, Data]:
    """As a grid with that target has them."""
    cell = read_grid({"targets": [table], "attacks": ["loss"]}).cells[0]
    with Loader(None, Path("leakgrid-out/store"), "cpu", True) as loader:
        return cell.target.for_clipping(), loader.data(cell)


def job_of(target: Target, data: Data, seed: int) -> Job:
    rows = data.kind, data.private, data.declared_public, len(data.classes)
    seed, device = target.seed_for(seed, "training"), torch.device("cpu")
    return Job(partial(target.build, data), target.recipe, *rows, seed, device, published=True)


def main(names: list[str]) -> None:
    print("| Data | Seed | ε | Validation | Evaluation | All test rows | Published | CPU seconds |")
    print("| --- " * 8 + "|")
    for name in names or CASES:
        table, epsilon, published = CASES[name]
        target, data = loaded(table | {"data": name})
        found = {}
        for seed in SEEDS:
            start = time.process_time()
            trained = DpSgd(epsilon=epsilon).train(job_of(target, data, seed))
            splits = data.public, data.evaluation, data.public + data.evaluation
            accuracies = map(Served(trained.network).accuracy, splits)
            found[seed] = trained.guarantee.epsilon, *accuracies, published, time.process_time() - start
            show(name, seed, *found[seed])
        show(name, "mean", *map(fmean, zip(*found.values(), strict=True)))


def show(name: str, seed: object, epsilon: float, *figures: float) -> None:
    shares = " | ".join(f"{share:.2%}" for share in figures[:-1])
    print(f"| {name} | {seed} | {epsilon:.3f} | {shares} | {figures[-1]:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
