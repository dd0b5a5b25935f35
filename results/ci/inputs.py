"""What grid.toml audits beside the shipped data. `python -m results.ci.inputs` makes the files again."""

from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

HERE = Path(__file__).parent


def forest() -> Pipeline:
    members = pd.read_csv(HERE / "members.csv")
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(encoder, ExtraTreesClassifier(20, random_state=0))
    return model.fit(members.drop(columns="income"), members.income)


if __name__ == "__main__":
    from leakgrid.data.labelled import SHIPPED
    from tests.audited import people
    from tests.language.tiny import pretrain

    for name, rows in zip(("members", "non-members"), people(400), strict=True):
        rows.round(2).to_csv(HERE / f"{name}.csv", index=False)
    # From the last part of the book, which the grid's fine-tuning does not use.
    words = (SHIPPED / "opticks.txt").read_text().split()[30_000:]
    pretrain([" ".join(words[first : first + 12]) for first in range(0, len(words), 12)], HERE / "base")
