"""Likeness on digits that are drawn in other ways than MNIST's: `python studies/inversion_variants.py`.

Each variant takes 20 seconds of one core with probe, and a minute with gamin-shared.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.attacks.gamin.attack import GaminShared
from leakgrid.attacks.probe import Probe
from leakgrid.core.data import Data, Rows
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.data.mnist import MnistSample
from leakgrid.games.inversion.attack import InversionAttack, InversionChallenge
from leakgrid.games.inversion.game import class_means
from leakgrid.stats.likeness import class_likeness
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1
from leakgrid.training.loop import fit
from leakgrid.utils.seeds import seeded

SEED = 0
TARGETS = Mlp1(data=MnistSample()), Cnn2(data=MnistSample(), epochs=2)
ATTACKS = {attack.name: attack for attack in (Probe(queries=32_000), GaminShared(queries=32_000))}
BLUE, YELLOW = torch.tensor([[-0.6, -0.2, 0.7], [0.9, 0.7, -0.7]])[..., None, None]
VARIANTS: dict[str, Callable[[Tensor], Tensor]] = {
    "plain": lambda images: images,
    "inverted": lambda images: -images,
    "turned": lambda images: images.rot90(1, (2, 3)),
    "grey-ground": lambda images: (images + 1) / 2,
    "shifted": lambda images: images.roll((3, -3), (2, 3)),
    "thick": lambda images: functional.max_pool2d(images, 3, 1, 1),
    "coloured": lambda images: BLUE + (YELLOW - BLUE) * (images + 1) / 2,
    "mirrored": lambda images: images.flip(3),
    "faint": lambda images: 0.4 * images,
}


def likenesses(attack: InversionAttack, data: Data) -> list[float]:
    challenge, found = InversionChallenge(data.shape, len(data.classes), torch.device("cpu")), []
    for target in TARGETS:
        with seeded(SEED, "weights"):
            network = target.build(data)
        fit(network, data.private, target.recipe, SEED)
        with seeded(SEED, "attack"):
            snapshots = attack.invert(Oracle(Served(network), attack.queries), challenge).snapshots
        found.append(class_likeness(snapshots[max(snapshots)], class_means(data)).mean())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attack", choices=ATTACKS, default="probe")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    digits = MnistSample().load(Path())
    columns = [f"`{target.name}`" for target in TARGETS]
    print(f"| Variant | {' | '.join(columns)} |\n" + "|---" * (1 + len(columns)) + "|")
    for name in chosen.variants:
        private, evaluation, public = (
            Rows(VARIANTS[name](rows.inputs).contiguous(), rows.labels)
            for rows in (digits.private, digits.evaluation, digits.public)
        )
        figures = likenesses(
            ATTACKS[chosen.attack], Data("images", private, evaluation, public, digits.classes)
        )
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
