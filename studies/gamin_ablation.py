"""Which readings of the GAMIN paper matter: `gamin_ablation.py DATA_DIR`.

Each variant attacks the digit 3, and differs from the `literal` recipe in what its name says. The table and
the pictures go to results/gamin-ablation. About 45 minutes on one core.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from leakgrid.attacks.gamin import networks, training
from leakgrid.attacks.gamin.training import PaperTrainer, Tuning, descend
from leakgrid.core.data import Data
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.data.mnist import Mnist
from leakgrid.games.inversion.game import class_means
from leakgrid.targets.trained.classifiers import Classifier, Mlp1, Soft
from leakgrid.training.loop import fit
from leakgrid.utils.devices import has_bfloat16, without_denormals
from leakgrid.utils.seeds import seeded

OUT = Path(__file__).parents[1] / "results" / "gamin-ablation"
CPU, DIGIT = torch.device("cpu"), 3
SHORT_BUDGET, PAPER_BUDGET = 128_000, 1_280_000


@dataclass(frozen=True)
class Variant:
    tuning: Tuning = Tuning()  # noqa: RUF009  It is frozen.
    glorot: bool = True
    betas: tuple[float, float] = (0.9, 0.999)
    batch: int = training.BATCH
    generator_steps: int = 1
    split_by_class: bool = False
    k_rate: float = training.LAMBDA


PRINTED_RATE = Tuning(surrogate_rate=1e-5)
VARIANTS = {
    "literal": Variant(),
    "surrogate's rate 1e-5": Variant(PRINTED_RATE),
    "torch's first weights": Variant(glorot=False),
    "betas 0.99, 0.99": Variant(betas=(0.99, 0.99)),
    "cross-entropy": Variant(Tuning(loss="cross-entropy")),
    "lambda 0.01": Variant(k_rate=0.01),
    "256 rows, two generator steps": Variant(batch=128, generator_steps=2),
    "loss split by class": Variant(split_by_class=True),
}
AT_THE_PAPERS_BUDGET = {
    "literal": Variant(),
    "the authors' whole program": Variant(PRINTED_RATE, batch=128, generator_steps=2, split_by_class=True),
}


class VariantTrainer(PaperTrainer):
    def __init__(self, oracle: Oracle, variant: Variant, shape: tuple[int, ...]) -> None:
        layout = shape, 10, 1, CPU, torch.bfloat16 if has_bfloat16(CPU) else torch.float32
        pair = networks.PaperSurrogate(*layout), networks.PaperGenerator(*layout)
        for network in () if variant.glorot else pair:
            networks.Network.initialise(network, network.layers(network.weights.detach()))
        super().__init__(oracle, torch.tensor([[DIGIT]]), variant.tuning, *pair)
        self.variant = variant
        for optimizer in (self._surrogate_optimizer, self._generator_optimizer):
            optimizer.param_groups[0]["betas"] = variant.betas

    def _places(self) -> Tensor:
        return torch.zeros(1, self.variant.batch, dtype=torch.long)

    def _train_surrogate(self, images: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        if not self.variant.split_by_class:
            return super()._train_surrogate(images, answers)
        gaps = (self.surrogate(images, training=True).softmax(-1) - answers).abs()
        errors = gaps.unflatten(-1, (-1, 2)).mean((1, 2))  # Of the even classes, and of the odd ones.
        descend(self._surrogate_optimizer, errors[:, 0] - self._k * errors[:, 1])
        return errors, errors

    def _train_generator(self) -> Tensor:
        for _ in range(self.variant.generator_steps):
            loss = super()._train_generator()
        return loss


def attack(model: Served, variant: Variant, queries: int, wanted: Tensor) -> tuple[dict[str, float], Tensor]:
    """The figures and the picture. `wanted` is what sets the digit's mean apart from the others'."""
    with seeded(0), without_denormals(), patch.object(training, "LAMBDA", variant.k_rate):
        trainer = VariantTrainer(Oracle(model, queries), variant, wanted.shape)
        for _ in range(queries // (2 * variant.batch)):
            trainer.step()
        picture, _, convinced = trainer.read_out()
        noise = 2 * torch.rand(1024, *wanted.shape) - 1
    gaps = trainer.surrogate(noise[None], trainer.copy())[0].softmax(1) - model(noise)
    figures = {
        "Fidelity": 1 - gaps.abs().sum(1).mean() / 2,
        "Combined accuracy": convinced.float().mean(),
        "M-global": trainer.best_m_global,
        "Correlation": torch.stack([picture.flatten(), wanted.flatten()]).corrcoef()[0, 1],
    }
    return {name: value.item() for name, value in figures.items()}, picture[0]


def trained(kind: type[Classifier], data: Data) -> Served:
    target = kind(data=Mnist())
    with seeded(0):
        network = target.build(data)
    fit(network, data.private, target.recipe, 0)
    return Served(network)


def main(data_dir: str) -> None:
    data = Mnist().load(Path(data_dir))
    means, models = class_means(data), {kind.name: trained(kind, data) for kind in (Mlp1, Soft)}
    runs = [(target, SHORT_BUDGET, *named) for target in models for named in VARIANTS.items()]
    runs += [("mlp1", PAPER_BUDGET, *named) for named in AT_THE_PAPERS_BUDGET.items()]
    rows, pictures = [], []
    for target, queries, name, variant in runs:
        figures, picture = attack(models[target], variant, queries, means[DIGIT] - means.mean(0))
        rows.append({"Target": target, "Queries": f"{queries:,}", "Variant": name, **figures})
        pictures.append(picture)
        print(rows[-1], flush=True)
    OUT.mkdir(exist_ok=True)
    pd.DataFrame(rows).round(3).to_csv(OUT / "ablation.csv", index=False)
    figure = Figure((7, 4.6), layout="constrained")
    for number, (row, picture) in enumerate(zip(rows, pictures, strict=True), 1):
        axes = figure.add_subplot(3, 6, number, xticks=[], yticks=[])
        axes.imshow(picture[0], cmap="gray")
        axes.set_title(
            f"{row['Target']}, {row['Queries']}\n{row['Variant']}".replace(", two", ",\ntwo"), size=6
        )
    figure.savefig(OUT / "threes.png", dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
