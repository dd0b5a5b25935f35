"""What each attack of an audit finds in three models: python studies/audit_attacks.py ADULT.data"""

import sys
import tempfile

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leakgrid

EACH = 2000
COLUMNS = "age work weight education years marital job family race sex gain loss hours country income"
MODELS = {
    "forest": (RandomForestClassifier(50), "income"),
    "logistic regression": (LogisticRegression(), "income"),
    "forest for age": (RandomForestRegressor(20, max_features=0.3), "age"),
}


def audit(rows: pd.DataFrame, name: str, seed: int, **options: object) -> tuple[pd.DataFrame, pd.Series]:
    """The results, and the members' risks."""
    (learner, label), members = MODELS[name], rows[:EACH]
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    words = encoder, make_column_selector(dtype_exclude="number")
    model = make_pipeline(make_column_transformer(words, remainder=StandardScaler()), learner)
    learner.set_params(random_state=options.pop("trained_with", seed))
    model.fit(members.drop(columns=label), members[label])
    with tempfile.TemporaryDirectory() as out:
        results = leakgrid.audit(model, members, rows[EACH:], label=label, seed=seed, out=out, **options)
        return results.assign(model=name), pd.read_csv(f"{out}/rows.csv").query("member == 1").risk


def main(path: str) -> None:
    table, found = pd.read_csv(path, names=COLUMNS.split(), skipinitialspace=True), []
    for seed in (0, 1, 2):
        rows = table.sample(2 * EACH, random_state=seed)
        found += [audit(rows, name, seed, sensitive=["marital"])[0] for name in MODELS]
    columns = ["auc", "tpr_at_1pct", "attribute_advantage", "attribute_on_members", "attribute_imputation"]
    print(pd.concat(found).groupby(["model", "attack"], sort=False)[columns].mean().round(3).to_string())

    first = audit(rows, "forest", 0, attacks=["rmia"])[1]
    for change, trained_with in (("the audit's seed", 0), ("the forest's seed too", 1)):
        risks = audit(rows, "forest", 1, attacks=["rmia"], trained_with=trained_with)[1]
        print(
            f"Rank correlation of members' risks after changing {change}: {first.corr(risks, 'spearman'):.2f}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
