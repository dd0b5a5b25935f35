"""Wrong passes of the gate, and sound audits that it holds up: `gate_study.py adult.data [SEEDS [FIRST]]`.

Each model is audited in sound set-ups and in broken ones, with the default 16 references. Its true figure is
the worst that the sound audit of all its members finds. A pass is wrong if it is given at a ceiling just
below that. A sound set-up has no better audit to be held to, so its true figure is its mean over the seeds.

The seeds start at 14, because lower ones were looked at while the rules were made.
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
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import read_grid
from leakgrid.core.record import Record
from leakgrid.gate.ceilings import Gate

COLUMNS = "age work weight education years marital occupation family race sex gain loss hours country income"
REGRESSORS = {
    "ridge regression": (Ridge(), {"alpha": 1000}),
    "regression forest": (
        RandomForestRegressor(10, min_samples_leaf=3, max_features=0.3),
        {"min_samples_leaf": 8},
    ),
    "boosted regression trees": (XGBRegressor(n_estimators=20, n_jobs=1), {"max_depth": 4}),
}
FAMILIES = REGRESSORS | {
    "logistic regression": (LogisticRegression(), {"C": 0.01}),
    "decision tree": (DecisionTreeClassifier(min_samples_leaf=5), {"min_samples_leaf": 20}),
    "random forest": (RandomForestClassifier(15, min_samples_leaf=2), {"min_samples_leaf": 5}),
    "boosted trees": (XGBClassifier(n_estimators=30, n_jobs=1), {"max_depth": 4}),
    "neural network": (MLPClassifier((32,), learning_rate_init=0.01, max_iter=20), {"max_iter": 8}),
}
"""Each with a change of settings that makes it leak less."""
SOUND = "1,000 + 1,000", "4,000 + 1,000", "400 + 4,000"
LENIENT = dict.fromkeys(["auc", "tpr_at_1pct", "worst_group_auc", "attribute_advantage"], 0.99)

Rows = tuple[np.ndarray, np.ndarray]


def adult(path: str, regression: bool) -> Rows:
    """Column 0 is sex, for the groups, and column 1 is marriage, which is hidden. Regressors predict age."""
    table = pd.read_csv(path, names=COLUMNS.split(), skipinitialspace=True).drop(columns="country")
    labels = table.pop("age").to_numpy(float) if regression else (table.pop("income") == ">50K").to_numpy(int)
    table.insert(0, "married", table.pop("marital").str.startswith("Married"))
    table.insert(0, "female", table.pop("sex") == "Female")
    inputs = pd.get_dummies(table, dtype=float).astype(float)
    return ((inputs - inputs.mean()) / inputs.std()).to_numpy(np.float32), labels


def setups(family: str, data: Rows, seed: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each set-up's name, the sound one that has the same model, and the audit's arguments."""
    order = np.random.default_rng(seed).permutation(len(data[1]))
    estimator, weaker = FAMILIES[family]
    pair = (
        ("ridge regression", "regression forest")
        if family in REGRESSORS
        else ("logistic regression", "random forest")
    )
    other = FAMILIES[pair[family == pair[0]]][0]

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
    fixed = FrozenEstimator(model)
    wrapper = StackingRegressor([("fixed", fixed)]) if family in REGRESSORS else CalibratedClassifierCV(fixed)
    frozen = wrapper.fit(*rows((8000, 9000)))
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


def audit(arguments: dict[str, Any], seed: int) -> list[Record]:
    target = {"model": "given", "groups": ["0"], "sensitive": ["1"], **arguments}
    grid = {"targets": target, "attacks": ["lira", "rmia"], "seeds": seed, "max": LENIENT}
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        return Engine(Path(out), device="cpu").execute(read_grid(grid), publish=False)[0].records


def judged(audits: pd.DataFrame, metric: str) -> pd.DataFrame:
    def passes(records: list[Record], ceiling: float) -> bool:
        return Gate(ceilings={metric: ceiling}).judge(records).outcome == "pass"

    found = audits.assign(
        ceiling=f"`{metric}`", figure=[max(r.metrics.get(metric, 0) for r in each) for each in audits.records]
    )
    sound = found[found.setup.isin(SOUND)].set_index(["family", "setup", "seed"]).figure
    own = sound.groupby(["family", "setup"]).transform("mean")
    truths = [
        (own if row.setup in SOUND else sound)[row.family, row.like, row.seed] for row in found.itertuples()
    ]
    return found.assign(
        held=[not passes(records, LENIENT[metric]) for records in found.records],
        wrong=[passes(records, truth - 1e-4) for records, truth in zip(found.records, truths, strict=True)],
        missed=truths - found.figure,
    )


def summary(audits: pd.DataFrame) -> str:
    found = pd.concat([judged(audits, metric) for metric in LENIENT]).assign(
        kind=lambda found: np.where(found.setup.isin(SOUND), "Sound", "Broken"),
        task=lambda found: np.where(found.family.isin(REGRESSORS), "regressors", "classifiers"),
    )
    figures = {
        "Audits": ("figure", "size"),
        "Missed": ("missed", "mean"),
        "Held up": ("held", "sum"),
        "Wrong passes": ("wrong", "sum"),
    }
    tables = [
        found.groupby(["kind", "task", "ceiling"], sort=False).agg(**figures),
        found[found.ceiling == "`auc`"].groupby(["kind", "setup"], sort=False).agg(**figures),
        found[found.wrong].groupby(["family", "setup", "ceiling"]).agg(**figures),
    ]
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


def main(path: str, seeds: str = "4", first: str = "14") -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    found = []
    for seed in range(int(first), int(first) + int(seeds)):
        for family in FAMILIES:
            for name, like, arguments in setups(family, adult(path, family in REGRESSORS), seed):
                print(seed, family, name, sep="\t", file=sys.stderr)
                found.append((family, name, like, seed, audit(arguments, seed)))
    print(summary(pd.DataFrame(found, columns=["family", "setup", "like", "seed", "records"])))


if __name__ == "__main__":
    main(*sys.argv[1:])
