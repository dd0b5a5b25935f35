"""Choose each defense's setting for a track of the standard: `tune_standard.py TRACK`.

Every defense tries three settings, on a seed that the protocol does not use. A fifth of the private rows
serve for validation, so the evaluation rows play no part. Settings are listed from the mildest, and the
strongest that is within three points of the undefended accuracy wins. If none is, or if they all spend the
same epsilon, the most accurate does.
"""

import os
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import leakgrid
from leakgrid.benchmark import loading
from leakgrid.benchmark.grid import SUITES
from leakgrid.core.data import Data

RESULTS = Path(__file__).parents[1] / "results" / "tuning"
SEED, MOST_COST = 100, 0.03

ON_ANY = {"dropout(rate={})": (0.1, 0.25, 0.5), "quantization(bits={})": (8, 4, 3)}
ON_CLASSIFIERS = ON_ANY | {
    "label-smoothing(smoothing={})": (0.03, 0.1, 0.3),
    "hamp(gamma={})": (0.3, 0.6, 0.95),
    "rounding(decimals={})": (3, 2, 1),
    "top-k(k={})": (3, 2, 1),
    "noise(sigma={})": (0.03, 0.1, 0.3),
}


def scaled(
    epochs: tuple, fewer: tuple, decay: tuple, rates: tuple = (0.001, 0.003, 0.01)
) -> dict[str, tuple]:
    """The candidates whose sizes follow the target's recipe."""
    private = {f"dp-sgd(epsilon={epsilon}, epochs={{}})": epochs for epsilon in (1, 3, 8)}
    others = {"fewer-epochs(epochs={})": fewer, "weight-decay(strength={})": decay}
    little_noise = {"dp-sgd(noise_multiplier=0.2, batch_size=128, learning_rate={})": rates}
    return private | little_noise | others


def pate(steps: int) -> str:
    return f"pate(teachers={{}}, aggregator=gnmax, epsilon=8, accounting=data-independent, steps={steps})"


CANDIDATES = {
    "standard-table": ON_CLASSIFIERS
    | scaled((6, 12, 24), (6, 4, 2), (1, 3, 10))
    | {"relaxloss(alpha={})": (0.25, 0.5, 1), pate(300): (12, 25, 50)},
    "standard-cifar": ON_CLASSIFIERS
    | scaled((10, 20, 40), (6, 3, 1), (1, 3, 10))
    | {"relaxloss(alpha={})": (0.1, 0.3, 0.6), pate(500): (50, 100, 250)},
    "standard-mnist": ON_CLASSIFIERS
    | scaled((2, 4, 8), (3, 2, 1), (0.1, 0.3, 1))
    | {"relaxloss(alpha={})": (0.03, 0.1, 0.3), pate(1000): (250, 500, 1000)},
    "standard-text": ON_ANY | scaled((1, 2, 4), (3, 2, 1), (0.03, 0.1, 0.3), (0.01, 0.03, 0.1)),
}


def for_validation(data: Data) -> Data:
    cut = len(data.private) * 4 // 5
    return replace(data, private=data.private[:cut], evaluation=data.private[cut:])


def main(track: str) -> None:
    (target,) = tomllib.loads(SUITES[track].read_text("utf-8"))["targets"]
    target.pop("sensitive", None)
    forms = {form.format(value): form for form, values in CANDIDATES[track].items() for value in values}
    attack = "exposure" if track == "standard-text" else "loss"  # Only the accuracy is read.
    grid = {"targets": target, "defenses": ["none", *forms], "attacks": attack, "seeds": SEED}
    load, out = loading._load, Path(os.environ.get("OUT_ROOT", "leakgrid-out")) / f"tuning-{track}"
    with patch.object(loading, "_load", lambda *source: for_validation(load(*source))):
        results = leakgrid.run(grid, out=out).assign(defense=["none", *forms])

    def choice(tried: pd.DataFrame) -> int:
        near = tried[tried.accuracy >= results.accuracy[0] - MOST_COST]
        return (
            tried.accuracy.idxmax()
            if near.empty or tried.name.startswith(("dp-sgd", "pate"))
            else near.index[-1]
        )

    chosen = results[1:].groupby(list(forms.values()), sort=False).apply(choice)
    table = results[["defense", "accuracy"]].round(4).assign(chosen=results.index.isin(chosen))
    RESULTS.mkdir(exist_ok=True)
    table.to_csv(RESULTS / f"{track}.csv", index=False)
    print(table.assign(seconds=results.seconds).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
