"""Wrong passes of the gate, and sound audits that it holds up: `gate_study.py adult.data [SEEDS [FIRST]]`.

Each model is audited in sound set-ups and in broken ones, with the default 16 references. Its true AUC is
the worst that the sound audit of all its members finds. A pass is wrong if it would be given at any ceiling
below that. A sound set-up has no better audit to be held to, so its true AUC is its mean over the seeds.
The seeds start at 10, because lower ones were looked at while the rules were made.
"""

import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import read_grid

COLUMNS = "age work weight education years marital occupation family race sex gain loss hours country income"
FAMILIES = {
    "logistic regression": (LogisticRegression(), {"C": 0.01}),
    "decision tree": (DecisionTreeClassifier(min_samples_leaf=5), {"min_samples_leaf": 20}),
    "random forest": (RandomForestClassifier(15, min_samples_leaf=2), {"min_samples_leaf": 5}),
    "boosted trees": (XGBClassifier(n_estimators=30, n_jobs=1), {"max_depth": 4}),
    "neural network": (MLPClassifier((32,), learning_rate_init=0.01, max_iter=20), {"max_iter": 8}),
}
"""Each with a change of settings that makes it leak less."""
SOUND = "1,000 + 1,000", "4,000 + 1,000", "400 + 4,000"
LENIENT = 0.99

Rows = tuple[np.ndarray, np.ndarray]


def adult(path: str) -> Rows:
    table = pd.read_csv(path, names=COLUMNS.split(), skipinitialspace=True)
    inputs = pd.get_dummies(table.drop(columns=["income", "country"]), dtype=float)
    return ((inputs - inputs.mean()) / inputs.std()).to_numpy(np.float32), (table.income == ">50K").to_numpy(
        int
    )


def setups(family: str, data: Rows, seed: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each set-up's name, the sound one that has the same model, and the audit's arguments."""
    order = np.random.default_rng(seed).permutation(len(data[1]))
    estimator, weaker = FAMILIES[family]
    other = FAMILIES["random forest" if family == "logistic regression" else "logistic regression"][0]

    def rows(*spans: tuple[int, int]) -> Rows:
        picked = np.concatenate([order[start:end] for start, end in spans])
        return data[0][picked], data[1][picked]

    def trainer(template: Any) -> Callable[..., Any]:
        return lambda inputs, labels: clone(template).fit(inputs, labels)

    np.random.seed(seed)
    small, model, large = (trainer(estimator)(*rows((0, count))) for count in (400, 1000, 4000))
    usual = {"source": model, "members": rows((0, 1000)), "non_members": rows((4000, 5000))}
    yield SOUND[0], SOUND[0], usual
    yield SOUND[1], SOUND[1], usual | {"source": large, "members": rows((0, 4000))}
    yield SOUND[2], SOUND[2], {"source": small, "members": rows((0, 400)), "non_members": rows((4000, 8000))}
    yield "a quarter of the members", SOUND[1], usual | {"source": large}
    frozen = CalibratedClassifierCV(FrozenEstimator(model)).fit(*rows((8000, 9000)))
    halves = np.split(np.random.default_rng(seed).permutation(2000) % 1000, 2)
    twice = [tuple(part[half] for part in rows((0, 1000))) for half in halves]
    broken = {
        "references of another family": {"train": trainer(other)},
        "references of weaker settings": {"train": trainer(clone(estimator).set_params(**weaker))},
        "a frozen model in a wrapper": {"source": frozen},
        "a third of the members never trained it": {"members": rows((0, 667), (9000, 9333))},
        "a third of the non-members trained it": {
            "members": rows((0, 667)),
            "non_members": rows((667, 1000), (4000, 4667)),
        },
        "a tenth of the non-members are members too": {"non_members": rows((0, 100), (4000, 4900))},
        "each row twice, split at random": {"members": twice[0], "non_members": twice[1]},
    }
    yield from ((name, SOUND[0], usual | change) for name, change in broken.items())


def audit(arguments: dict[str, Any], seed: int) -> dict[str, Any]:
    """The worst AUC, and the lowest ceiling that would pass, if any does."""
    grid = {
        "targets": {"model": "given", **arguments},
        "attacks": ["lira", "rmia"],
        "seeds": seed,
        "max": {"auc": LENIENT},
    }
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        results, verdict = Engine(Path(out), device="cpu").execute(read_grid(grid), publish=False)
    frame, passes = results.frame(), verdict.outcome == "pass"
    lowest = frame.filter(["auc_high", "control_auc_high"]).max(axis=None) if passes else np.nan
    return {"auc": frame.auc.max(), "lowest": lowest, "why": "" if passes else verdict.findings[0].reason}


def summary(found: pd.DataFrame) -> str:
    sound = found[found.setup.isin(SOUND)].set_index(["family", "setup", "seed"]).auc
    own = sound.groupby(["family", "setup"]).transform("mean")
    truth = [
        (own if row.setup in SOUND else sound)[row.family, row.like, row.seed] for row in found.itertuples()
    ]
    found = found.assign(held=found.lowest.isna(), wrong=found.lowest < truth, missed=truth - found.auc)
    found = found.assign(kind=np.where(found.setup.isin(SOUND), "Sound", "Broken"))
    figures = {
        "Audits": ("auc", "size"),
        "Mean AUC": ("auc", "mean"),
        "AUC missed": ("missed", "mean"),
        "Held up": ("held", "sum"),
        "Wrong passes": ("wrong", "sum"),
    }
    tables = (found.groupby(["kind", by], sort=False).agg(**figures) for by in ("setup", "family"))
    return "\n\n".join(
        _markdown(table.sort_index(level=0, ascending=False, sort_remaining=False)) for table in tables
    )


def _markdown(table: pd.DataFrame) -> str:
    rows = [
        [": ".join(name), *(f"{v:z.3f}" if isinstance(v, float) else str(v) for v in cells)]
        for name, *cells in table.itertuples()
    ]
    header = ["", *table.columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def main(path: str, seeds: str = "10", first: str = "10") -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    data, found = adult(path), []
    for seed in range(int(first), int(first) + int(seeds)):
        for family in FAMILIES:
            for name, like, arguments in setups(family, data, seed):
                found.append(
                    {"family": family, "setup": name, "like": like, "seed": seed} | audit(arguments, seed)
                )
                print(*found[-1].values(), sep="\t", file=sys.stderr)
    print(summary(pd.DataFrame(found)))


if __name__ == "__main__":
    main(*sys.argv[1:])
