"""Our inversion attacks beside ART's MIFace, against the same networks. Run by `make peers`."""

import time
from pathlib import Path

import numpy as np
import torch
from art.attacks.inference.model_inversion import MIFace
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

from leakgrid.attacks.mi_face import MiFace
from leakgrid.attacks.probe import Probe
from leakgrid.core.model import Served
from leakgrid.core.oracle import WhiteBoxOracle
from leakgrid.data.mnist import MnistSample
from leakgrid.games.inversion.attack import InversionAttack, InversionChallenge
from leakgrid.games.inversion.game import class_means
from leakgrid.stats.likeness import class_likeness
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1, Soft
from leakgrid.training.loop import fit

SHAPE, CLASSES = (1, 28, 28), 10


def theirs(network: nn.Module) -> np.ndarray:
    classifier = PyTorchClassifier(
        nn.Sequential(network, nn.Softmax(1)),
        nn.NLLLoss(),
        SHAPE,
        CLASSES,
        clip_values=(-1, 1),
        device_type="cpu",
    )
    return MIFace(classifier, max_iter=1000, batch_size=CLASSES, verbose=False).infer(
        None, np.arange(CLASSES)
    )


def ours(attack: InversionAttack, network: nn.Module) -> Tensor:
    challenge = InversionChallenge(SHAPE, CLASSES, torch.device("cpu"))
    return attack.invert(WhiteBoxOracle(Served(network), attack.queries), challenge).snapshots.popitem()[1]


def main() -> None:
    torch.set_num_threads(1)
    digits = MnistSample().load(Path())
    attacks = {
        "ART MIFace, white-box": theirs,
        "leakgrid mi-face, white-box": lambda network: ours(MiFace(), network),
        "leakgrid probe, black-box": lambda network: ours(Probe(), network),
    }
    print("| Target | Attack | Likeness | CPU seconds |\n" + "| --- " * 4 + "|")
    for target in (model(data=MnistSample()) for model in (Soft, Mlp1, Cnn2)):
        torch.manual_seed(0)
        network = target.build(digits)
        fit(network, digits.private, target.recipe, seed=0)
        for name, attack in attacks.items():
            start = time.process_time()
            likeness = class_likeness(attack(network), class_means(digits)).mean()
            print(
                f"| {target.name} | {name} | {likeness:.2f} | {time.process_time() - start:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
