import pickle

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from leakgrid.models.inspection import leaves
from leakgrid.models.loading import in_memory
from tests.audited import audit, digit_rows

(X, Y), OTHERS = digit_rows(150, classes=2)
Y = Y ^ (np.arange(150) % 7 == 0)


def sizes(model):
    found = in_memory(model, None, False).leaf_sizes(X)
    return None if found is None else sorted(found)


def routed(places):
    return sorted(
        np.concatenate([np.unique(tree, return_counts=True)[1] for tree in places.reshape(150, -1).T])
    )


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        RandomForestClassifier(3, bootstrap=False),
        GradientBoostingClassifier(n_estimators=3),
        XGBClassifier(n_estimators=3),
        LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1),
    ],
)
def test_leaves_hold_the_rows_that_reach_them_also_deep_in_a_model(model, monkeypatch):
    monkeypatch.setattr(leaves, "BATCH_ROWS", 64)
    whole = make_pipeline(
        StandardScaler(), VotingClassifier([("a", LogisticRegression()), ("b", model)], voting="soft")
    )
    inner, rows = whole.fit(X, Y)[-1].estimators_[1], whole[0].transform(X)
    expected = routed(inner.apply(rows) if hasattr(inner, "apply") else inner.predict(rows, pred_leaf=True))
    assert sizes(whole) == sizes(lambda inputs: whole.predict_proba(inputs)) == expected
    assert pickle.dumps(whole)  # Nothing that listened is left on it.


def test_other_ensembles():
    assert sum(sizes(HistGradientBoostingClassifier(max_iter=2).fit(X, Y))) == 2 * 150
    assert (
        sum(sizes(BaggingClassifier(XGBClassifier(n_estimators=2), 3, max_features=0.5).fit(X, Y))) == 6 * 150
    )
    assert sizes(LogisticRegression().fit(X, Y)) is None


@pytest.mark.parametrize(("fewest", "any_small"), [(1, True), (10, False)])
def test_an_audit_counts_the_small_leaves_of_what_is_released(tmp_path, unreported, fewest, any_small):
    model = DecisionTreeClassifier(min_samples_leaf=fewest).fit(X, Y)
    found = audit(tmp_path, model, (X, Y), OTHERS, attacks=["loss"])
    assert (found.leaves["loss"], found.small_leaves["loss"] > 0) == (model.get_n_leaves(), any_small)
    assert "leaves" not in audit(tmp_path, model, (X, Y), OTHERS, attacks=["loss"], release="answers")
