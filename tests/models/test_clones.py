"""If the model could be fitted, so can its references."""

import lightgbm
import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from leakgrid import InputError
from leakgrid.models.adapters.clones import fit_clone, unfitted
from tests.audited import audit
from tests.models.asked import halves, noisy, read

pytestmark = pytest.mark.usefixtures("unreported")
X, Y = noisy(3)


@pytest.mark.parametrize("form", ["estimator", "function"])
def test_a_rare_class_may_be_among_the_non_members_alone(tmp_path, form):
    def train(inputs, labels):
        model = LogisticRegression().fit(inputs, labels)
        return lambda rows: model.predict_proba(rows)

    labels = np.where(np.arange(400) == 300, "bee", np.array(["ant", "cow", "doe"])[Y])
    sides = halves(X, labels)
    model = LogisticRegression().fit(*sides[0])
    given, options = (model, {}) if form == "estimator" else (train(*sides[0]), {"train": train})
    found = audit(tmp_path, given, *sides, references=2, attacks=["rmia"], **options)
    assert found.status["rmia"] == "ok"
    assert found.accuracy["rmia"] == model.score(*sides[1])


def test_a_common_label_that_the_model_lacks_is_refused():
    with pytest.raises(InputError, match="the label '7' has no score column"):
        read(GaussianNB().fit(X, Y), (X, Y), (X, np.where(Y == 0, 7, Y)))


@pytest.mark.parametrize(
    ("model", "rare"),
    [(XGBClassifier(n_estimators=3, n_jobs=1), 0), (CalibratedClassifierCV(GaussianNB(), cv=5), 2)],
)
def test_a_clone_is_fitted_though_its_rows_lack_a_class(model, rare):
    rows = np.concatenate([np.flatnonzero(Y != 1), np.flatnonzero(Y == 1)[:rare]])
    clone = fit_clone(unfitted(model.fit(X, Y)), X[rows], Y[rows], model.classes_)
    assert list(clone.classes_) == [0, 1, 2]
    assert clone.score(X[rows], Y[rows]) > 0.7


def test_a_clone_answers_for_a_category_that_its_rows_lack():
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(Y[:, None], Y > 0)
    clone = fit_clone(unfitted(model), Y[Y < 2, None], Y[Y < 2], model.classes_)
    assert clone.predict_proba([[2]]).shape == (1, 2)
    assert model[0].handle_unknown == "error"


@pytest.mark.filterwarnings("ignore")
def test_a_clone_runs_the_rounds_that_early_stopping_kept():
    held_out = [(X[200:], Y[200:])]
    for model, settings in (
        (XGBClassifier(early_stopping_rounds=2, n_jobs=1), {"verbose": False}),
        (lightgbm.LGBMClassifier(early_stopping_round=2, verbose=-1, n_jobs=1), {}),
        (
            lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
            {"callbacks": [lightgbm.early_stopping(2, verbose=False)]},
        ),
    ):
        model.fit(X[:200], Y[:200], eval_set=held_out, **settings)
        pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False).fit(X), model)
        for whole in (model, pipeline):
            clone = fit_clone(unfitted(whole), X[:200], Y[:200], model.classes_)
            np.testing.assert_allclose(clone.predict_proba(X), model.predict_proba(X), atol=1e-6)


class NeedsGroups(GaussianNB):
    def fit(self, inputs, labels, groups):
        return super().fit(inputs, labels)


class Uncloneable(GaussianNB):
    def __sklearn_clone__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "model", [NeedsGroups().fit(X, Y, None), Uncloneable().fit(X, Y)], ids=["fit", "clone"]
)
def test_a_clone_that_fails_asks_for_a_training_function(tmp_path, model):
    found = audit(tmp_path, model, *halves(X, Y), references=2, attacks=["rmia"])
    assert found.status["rmia"] != "ok"
    assert "give --train" in found.reason["rmia"]
