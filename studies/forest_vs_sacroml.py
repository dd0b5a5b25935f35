"""An audit beside SACRO-ML's LiRA, against a random forest on UCI Adult: `forest_vs_sacroml.py adult.data`.

Both get 2,000 members, 2,000 non-members, 16 references and one thread. Our time covers the whole audit:
six attacks, the positive control and the report.
"""

import logging
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

from leakgrid import audit
from leakgrid.stats.roc import Roc

EACH, REFERENCES = 2000, 16
ONLINE = {"n_shadow_models": REFERENCES, "mode": "online-carlini", "fix_variance": True}
Side = tuple[np.ndarray, np.ndarray]


def ours(
    model: RandomForestClassifier, members: Side, others: Side, seed: int, **options: object
) -> list[float]:
    with tempfile.TemporaryDirectory() as out:
        found = audit(model, members, others, references=REFERENCES, seed=seed, out=out, **options)
    return found.set_index("attack").loc["lira", ["auc", "tpr_at_1pct"]].tolist()


def theirs(
    model: RandomForestClassifier, members: Side, others: Side, seed: int, **options: object
) -> list[float]:
    np.random.seed(seed)
    target = Target(model=model, X_train=members[0], y_train=members[1], X_test=others[0], y_test=others[1])
    with tempfile.TemporaryDirectory() as out:
        attack = LIRAAttack(out, False, report_individual=True, **options)
        attack.attack(target)
    roc = Roc(attack.result["member_prob"], np.arange(2 * EACH) < EACH)
    return [roc.auc().value, roc.tpr_at(0.01).value]


def main(path: str) -> None:
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    table, found = pd.read_csv(path, header=None, skipinitialspace=True), []
    labels, inputs = (table.pop(14) == ">50K").to_numpy(int), pd.get_dummies(table).to_numpy(float)
    tools = {
        "SACRO-ML, online": lambda *given: theirs(*given, **ONLINE),
        "SACRO-ML, its defaults": theirs,
        "leakgrid, the whole audit": ours,
        "leakgrid, --attack lira": lambda *given: ours(*given, attacks=["lira"]),
    }
    for seed in (0, 1, 2):
        order = np.random.default_rng(seed).permutation(len(labels))
        members, others = ((inputs[rows], labels[rows]) for rows in (order[:EACH], order[EACH : 2 * EACH]))
        model = RandomForestClassifier(random_state=seed).fit(*members)
        for name, tool in tools.items():
            start = time.process_time()
            found.append([name, *tool(model, members, others, seed), time.process_time() - start])
    frame = pd.DataFrame(found, columns=["tool", "auc", "tpr_at_1pct", "cpu_seconds"])
    print(frame.groupby("tool", sort=False).mean().round(3))


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1])
