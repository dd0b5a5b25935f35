"""Regressors and multi-label classifiers, as every kind of given model."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBRegressor

from leakgrid import InputError
from tests.audited import audit, digit_rows, encoded, fitted

pytestmark = pytest.mark.usefixtures("unreported")

TABLE = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "label"})
SIDES = TABLE[:220], TABLE[220:440]
BOTH = pd.concat(SIDES)
MEMBERS = np.arange(440) < 220
INPUTS = BOTH.drop(columns="label")


def forest(label="label"):
    return fitted(RandomForestRegressor(8, random_state=0), SIDES[0], label)


def assert_as_scikit_learn(found, values, targets=BOTH.label):
    errors = ((np.asarray(values) - np.asarray(targets)) / np.asarray(targets).std(0)).reshape(440, -1)
    assert found.auc["loss"] == pytest.approx(roc_auc_score(MEMBERS, -(errors**2).sum(1)), abs=2e-3)
    assert found.r2["loss"] == pytest.approx(r2_score(targets[220:], values[220:]), abs=1e-4)


def test_calibrated_attacks_beat_loss_on_a_forest_and_find_nothing_in_a_stranger(tmp_path, adult):
    table = pd.get_dummies(adult[:6000].drop(columns=["country", "income"]))
    members, others, strangers = table[:2000], table[2000:4000], table[4000:]
    options = {"label": "age", "references": 8, "max": {"auc": 0.6}}
    model = RandomForestRegressor(8, max_features=0.2, random_state=0)
    found = audit(tmp_path, fitted(model, members, "age"), members, others, **options)
    assert found.attrs["verdict"] == "fail"
    assert found.auc_low[["lira", "rmia", "quantile", "stand-ins"]].min() > found.auc_high["loss"] > 0.7
    found = audit(tmp_path, fitted(model, strangers, "age"), members, others, **options)
    assert (found.auc - 0.5).abs().max() < 0.025
    assert found.attrs["verdict"] == "inconclusive"


def test_a_ridge_regression_passes(tmp_path, adult):
    members, others = adult[:1500], adult[1500:3000]
    model = fitted(encoded(Ridge()), members, "hours")
    found = audit(tmp_path, model, members, others, label="hours", attacks=["rmia"], max={"auc": 0.62})
    assert found.attrs["verdict"] == "pass"


@pytest.mark.parametrize("kind", ["estimator", "method", "callable", "onnx", "module"])
def test_every_kind_of_model_is_known_for_a_regressor(tmp_path, kind):
    model = given = forest()
    if kind == "onnx":
        given = tmp_path / "model.onnx"
        graph = pytest.importorskip("skl2onnx").to_onnx(model, INPUTS[:1].to_numpy(np.float32))
        given.write_bytes(graph.SerializeToString())
    elif kind == "module":
        model, given = fitted(Ridge(), SIDES[0], "label"), torch.nn.Linear(10, 1)
        given.load_state_dict(
            {"weight": torch.tensor(model.coef_[None]), "bias": torch.tensor([model.intercept_])}
        )
    elif kind != "estimator":
        given = model.predict if kind == "method" else lambda rows: model.predict(rows).tolist()
    assert_as_scikit_learn(audit(tmp_path, given, *SIDES, attacks=["loss"]), model.predict(INPUTS))


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}])
def test_several_outputs_from_files(tmp_path, form):
    targets, files = ["label", "bmi"], [tmp_path / "in.csv", tmp_path / "out.csv"]
    SIDES[0].to_csv(files[0], index=False, **form)
    SIDES[1].to_csv(files[1], index=False)
    model = forest(targets)
    found = audit(tmp_path, model, *files, label="label, BMI", references=8)
    assert_as_scikit_learn(found, model.predict(BOTH.drop(columns=targets)), BOTH[targets])
    assert found.auc[["lira", "rmia"]].min() > found.auc["loss"]
    assert found.reason.isna().all()


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}])
@pytest.mark.parametrize("headings", [["prediction"], ["y_hat"], ["pred_label", "pred_bmi"]])
def test_a_predictions_file(tmp_path, form, headings):
    targets = ["label", "bmi"][: len(headings)]
    values = forest(targets if len(targets) > 1 else "label").predict(BOTH.drop(columns=targets))
    table = BOTH[targets].assign(id=range(440), member=MEMBERS)
    table[headings] = values.reshape(440, -1)
    table.to_csv(tmp_path / "p.csv", index=False, **form)
    found = audit(tmp_path, tmp_path / "p.csv", label=targets, outputs="values")
    assert_as_scikit_learn(found, values.reshape(440, -1), BOTH[targets])
    with pytest.raises(InputError, match="--outputs values"):
        audit(tmp_path, tmp_path / "p.csv", label=targets)


def test_a_training_function_gets_its_targets_as_they_were_given(tmp_path):
    shapes = set()

    def train(inputs, labels):
        shapes.add(labels.shape[1:])
        return Ridge().fit(inputs, labels).predict

    sides = [(side.drop(columns="label").to_numpy(), side[["label"]].to_numpy()) for side in SIDES]
    found = audit(tmp_path, train(*sides[0]), *sides, train=train, attacks=["lira(references=4)"])
    assert (shapes, set(found.status)) == ({(1,)}, {"ok"})


@pytest.mark.parametrize("wrong", [np.log, lambda values: values + 40, lambda values: values / 100])
def test_a_target_in_other_units_does_not_pass(tmp_path, wrong):
    model = forest()
    found = audit(
        tmp_path, lambda rows: wrong(model.predict(rows)), *SIDES, max={"auc": 0.95}, accept_loss_only=True
    )
    assert found.attrs["verdict"] == "inconclusive"
    assert "do not fit its own members' targets" in found.reason["loss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": 3.0}, "'label' is 3 in every row"),
        ({"label": "high"}, "row 0: the target 'high' is not a number"),
    ],
)
def test_targets_that_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        audit(tmp_path, forest(), *(side.assign(**change) for side in SIDES))


def skewed():
    draws = np.random.default_rng(0)
    table = pd.DataFrame(draws.normal(size=(1600, 4)), columns=list("abcd"))
    return table.assign(label=8 + 2.6 * table.a + 1.4 * table.b + 1.4 * draws.normal(size=1600))


def test_a_heavy_tailed_target_leaks_as_its_logarithm_does(tmp_path):
    logs = skewed()
    prices = logs.assign(label=np.exp(logs.label))
    trees = XGBRegressor(n_estimators=20, max_depth=4)
    priced = TransformedTargetRegressor(trees, func=np.log, inverse_func=np.exp)
    plain, found = (
        audit(tmp_path, fitted(model, table[:800], "label"), table[:800], table[800:], references=8).auc
        for model, table in ((trees, logs), (priced, prices))
    )
    assert plain["lira"] > 0.7
    assert (plain - found).drop("loss").max() < 0.02


def test_a_regressor_that_rounds_does_not_pass_for_a_classifier(tmp_path):
    table = skewed().round({"label": 0})
    model, sides = fitted(Ridge(), table[:800], "label"), (table[:800], table[800:])
    options = {"max": {"auc": 0.6}, "accept_loss_only": True, "attacks": ["loss"]}
    found = audit(tmp_path, lambda rows: model.predict(rows).astype(int), *sides, **options)
    assert (found.attrs["verdict"], "--outputs values" in found.reason["loss"]) == ("inconclusive", True)
    found = audit(tmp_path, lambda rows: model.predict(rows).astype(int), *sides, outputs="values", **options)
    assert found.attrs["verdict"] == "pass"


def test_what_needs_classes_does_not_apply(tmp_path):
    found = audit(
        tmp_path, forest(), *SIDES, attacks=["loss", "knockoff"], defenses=["labels-only", "rounding"]
    )
    applies = found[found.status == "ok"]
    assert list(zip(applies.index, applies.defense, strict=True)) == [
        ("loss", "as given"),
        ("loss", "rounding(decimals=2)"),
    ]


def tagged():
    """Three labels for each digit, a tenth of them wrong."""
    draws = np.random.default_rng(0)
    return [
        (
            inputs,
            (np.c_[digit % 2 == 0, digit > 4, digit % 3 == 0] ^ (draws.random((400, 3)) < 0.1)).astype(int),
        )
        for inputs, digit in digit_rows(400)
    ]


@pytest.mark.parametrize(
    ("model", "verdict"),
    [
        (RandomForestClassifier(10, random_state=0), "fail"),
        (MultiOutputClassifier(DecisionTreeClassifier(random_state=0)), "fail"),
        (OneVsRestClassifier(LogisticRegression(C=0.05)), "pass"),
    ],
)
def test_multi_label_classifiers(tmp_path, model, verdict):
    members, others = tagged()
    found = audit(tmp_path, model.fit(*members), members, others, references=8, max={"auc": 0.75})
    assert (found.attrs["verdict"], set(found.status)) == (verdict, {"ok"})
    assert found.accuracy["loss"] == pytest.approx((model.predict(others[0]) == others[1]).mean())
    called = audit(tmp_path, lambda rows: model.predict_proba(rows), members, others, attacks=["loss"])
    assert called.auc["loss"] == found.auc["loss"]


def test_the_loss_of_several_labels_is_that_of_their_joint_probability(tmp_path):
    members, others = tagged()
    model, labels = OneVsRestClassifier(LogisticRegression()).fit(*members), np.r_[members[1], others[1]]
    scores = model.predict_proba(np.r_[members[0], others[0]])
    table = pd.DataFrame(np.where(labels, "Yes", "no"), columns=list("abc")).assign(
        member=np.arange(800) < 400
    )
    table[["p_c", "p_b", "p_a"]] = scores[:, ::-1]
    expected = roc_auc_score(table.member, np.where(labels, scores, 1 - scores).astype(float).prod(1))
    assert audit(tmp_path, table, label="a,b,c").auc["loss"] == pytest.approx(expected, abs=1e-4)
