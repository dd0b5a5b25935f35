"""What a large audit costs beyond its fits: `tabular_scale.py [forest|xgboost] [ROWS]`.

The table has 100 columns, half of its rows are members, and 16 references are trained, on one thread.
"""

import resource
import sys
import tempfile
import time
from typing import Any

import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import leakgrid

MODELS = {"forest": lambda: RandomForestClassifier(10), "xgboost": lambda: XGBClassifier(n_jobs=1)}


def main(name: str = "xgboost", rows: str = "100000") -> None:
    inputs, labels = make_classification(int(rows), 100, n_informative=30, flip_y=0.1, random_state=0)
    table = pd.DataFrame(inputs).add_prefix("x").assign(label=labels)
    members, others, fits = table[: len(table) // 2], table[len(table) // 2 :], []

    def train(inputs: pd.DataFrame, labels: Any) -> Any:
        start = time.process_time()
        model = MODELS[name]().fit(inputs, labels)
        fits.append(time.process_time() - start)
        return model

    model, audit = train(members.drop(columns="label"), members.label), leakgrid.audit
    start = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        found = audit(model, members, others, train=train, out=out)
    assert set(found.status) == {"ok"}
    total, fitting = time.process_time() - start, sum(fits[1:])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print("| Model | 16 fits | All else | As a share | Peak memory |\n" + "|---" * 5 + "|")
    rest = total - fitting
    print(f"| {name} | {fitting:.0f} s | {rest:.0f} s | {rest / fitting:.0%} | {peak:,.0f} MiB |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
