"""Small models, rows and predictions for the tests of audits."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leakgrid

ANIMALS = ("cat", "dog", "éland")


def logits(rows=300, gap=1.0, classes=ANIMALS, seed=0):
    """A table of predictions in which a member's own class gets `gap` more."""
    draws = np.random.default_rng(seed)
    labels, members = draws.integers(len(classes), size=rows), np.arange(rows) % 2
    scores = draws.normal(size=(rows, len(classes)))
    scores[np.arange(rows), labels] += 2 + gap * members
    return pd.DataFrame(
        {"member": members, "label": np.array(classes)[labels]} | dict(zip(classes, scores.T, strict=True))
    )


def predictions(*arguments, **settings):
    table = logits(*arguments, **settings)
    table.iloc[:, 2:] = special.softmax(table.iloc[:, 2:], 1)
    return table


def digit_rows(each=200, classes=10):
    """Members and non-members from the 8 x 8 digits that scikit-learn ships."""
    inputs, labels = load_digits(n_class=classes, return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return [
        ((inputs[rows] / 16).astype(np.float32), labels[rows])
        for rows in (order[:each], order[each : 2 * each])
    ]


def people(each=200):
    """Members and non-members as tables of numbers and words, with labels that are partly noise."""
    draws = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": draws.integers(18, 80, 2 * each),
            "hours worked": draws.normal(40, 8, 2 * each).round(1),
            "town": draws.choice(["Aix", "Bern", "Cork"], 2 * each),
        }
    )
    table["income"] = np.where(
        table.age + 20 * (table.town == "Bern") + draws.normal(0, 15, 2 * each) > 55, "high", "low"
    )
    return table[:each], table[each:]


def encoded(model):
    """Behind a step that makes words one-hot and scales numbers."""
    words = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        make_column_selector(dtype_exclude="number"),
    )
    return make_pipeline(make_column_transformer(words, remainder=StandardScaler()), model)


def fitted(model, table, label):
    return model.fit(table.drop(columns=label), table[label])


def audit(folder, *arguments, **options):
    """The results, by attack."""
    return leakgrid.audit(*arguments, out=folder / "out", **options).set_index("attack")


def loss_auc(folder, *arguments, **options):
    return audit(folder, *arguments, references=0, **options).auc["loss"]


def true_auc(model, members, non_members):
    """What scikit-learn makes of the probability that its model gives each row's label."""
    from sklearn.metrics import roc_auc_score

    own = [
        model.predict_proba(inputs)[np.arange(len(labels)), np.searchsorted(model.classes_, labels)]
        for inputs, labels in (members, non_members)
    ]
    return roc_auc_score(np.arange(sum(map(len, own))) < len(own[0]), np.concatenate(own))
