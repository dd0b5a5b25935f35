"""Our LiRA beside SACRO-ML's best, against one scikit-learn network, on one thread. Run by `make peers`.

The first 2,500 sample digits are members and the next 2,500 are not. Each tool trains its own reference
models by the target's recipe, inside the time measured. scikit-learn gets float64, its default: in
float32 some probabilities are exactly 1, which SACRO-ML cannot take.
"""

import logging
import tempfile
import time
import warnings

import numpy as np
import torch
from digit_network import EPOCHS, MEMBERS, RECIPE, digits, network
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor

from leakgrid.attacks.membership.lira import Lira
from leakgrid.core.data import Rows
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.stats.roc import Roc
from leakgrid.training.stacked import fit_many
from leakgrid.utils.subsets import halves

SEEDS = (0, 1, 2)


def ours(model: MLPClassifier, rows: Rows, references: int, seed: int) -> np.ndarray:
    torch.manual_seed(seed)
    included, networks = halves(len(rows), references, seed), [network() for _ in range(references)]
    subsets = [mask.nonzero()[:, 0] for mask in included]
    fit_many(networks, rows, subsets, RECIPE, range(references))

    def predict(inputs: Tensor) -> Tensor:
        return torch.from_numpy(model.predict_proba(inputs.double().numpy()))

    attack = Lira(references=references)
    challenge = MembershipChallenge(rows, None, [Served(trained) for trained in networks], included)
    return attack.score(Oracle(predict, attack.budget(len(rows), 0)), challenge).numpy()


def theirs(model: MLPClassifier, rows: Rows, references: int, seed: int) -> np.ndarray:
    np.random.seed(seed)
    inputs, labels = rows.inputs.double().numpy(), rows.labels.numpy()
    target = Target(
        model=model,
        X_train=inputs[:MEMBERS],
        y_train=labels[:MEMBERS],
        X_test=inputs[MEMBERS:],
        y_test=labels[MEMBERS:],
    )
    with tempfile.TemporaryDirectory() as folder:
        attack = LIRAAttack(
            folder, False, references, mode="online-carlini", fix_variance=True, report_individual=True
        )
        attack.attack(target)
    return np.asarray(attack.result["member_prob"])


def main() -> None:
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rows, members = digits(), np.arange(2 * MEMBERS) < MEMBERS
    print("| Seed | Tool | References | AUC | Found at 1% false | CPU seconds |\n" + "| --- " * 6 + "|")
    for seed in SEEDS:
        model = MLPClassifier((200, 200), max_iter=EPOCHS, random_state=seed)
        model.fit(rows.inputs[:MEMBERS].double().numpy(), rows.labels[:MEMBERS].numpy())
        for tool, attack, references in (
            ("SACRO-ML", theirs, 16),
            ("leakgrid", ours, 16),
            ("leakgrid", ours, 4),
        ):
            start = time.process_time()
            roc = Roc(attack(model, rows, references, seed), members)
            figures = (
                f"{roc.auc().value:.3f} | {roc.tpr_at(0.01).value:.3f} | {time.process_time() - start:.1f}"
            )
            print(f"| {seed} | {tool} | {references} | {figures} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
