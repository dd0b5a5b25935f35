"""What each attack of an audit finds in two models: python benchmarks/audit_attacks.py ADULT.data"""

import sys
import tempfile

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leakgrid

EACH = 2000


def main(path: str) -> None:
    table = pd.read_csv(path, names=[*map(str, range(14)), "label"], skipinitialspace=True)
    words = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        make_column_selector(dtype_exclude="number"),
    )
    found = []
    for seed in (0, 1, 2):
        rows = table.sample(2 * EACH, random_state=seed)
        members, non_members = rows[:EACH], rows[EACH:]
        for classifier in (RandomForestClassifier(50, random_state=seed), LogisticRegression()):
            model = make_pipeline(make_column_transformer(words, remainder=StandardScaler()), classifier)
            model.fit(members.drop(columns="label"), members.label)
            with tempfile.TemporaryDirectory() as out:
                results = leakgrid.audit(model, members, non_members, seed=seed, out=out)
            found.append(results.assign(model=type(classifier).__name__))
    columns = ["auc", "tpr_at_1pct", "model_free_auc"]
    print(pd.concat(found).groupby(["model", "attack"], sort=False)[columns].mean().round(3))


if __name__ == "__main__":
    main(sys.argv[1])
