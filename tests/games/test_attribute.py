import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

import leakgrid
from leakgrid import InputError
from leakgrid.benchmark.publishing import read_results
from leakgrid.gate.ceilings import Gate
from tests.audited import audit, encoded, fitted, people, predictions

pytestmark = pytest.mark.usefixtures("unreported")

CEILING = {"attribute_advantage": 0.08}


def inferred(folder, model, *sides, column, **options):
    found = audit(folder, model, *sides, sensitive=[column], attacks=["csmia"], **options)
    return found.rename(lambda attack: attack.partition("(")[0])


def test_a_grown_forest_leaks_and_one_that_saw_neither_side_does_not(tmp_path, adult):
    members, others, strangers = (adult[start : start + 1500] for start in (0, 1500, 3000))
    options = {"column": "marital", "label": "income", "max": CEILING}
    model = encoded(RandomForestClassifier(20, random_state=0))
    found = inferred(tmp_path, fitted(model, members, "income"), members, others, **options)
    assert found.attrs["verdict"] == "fail"
    assert found.attribute_advantage_low.min() > 0.08
    null = inferred(tmp_path, fitted(model, strangers, "income"), members, others, **options)
    null = null.drop("lira")  # It runs beside them, to check the members.
    assert (null.attribute_advantage_low < 0).all()
    assert (null.attribute_advantage_high > 0).all()
    # Imputation needs no model, and does far better than the commonest value.
    assert null.attribute_imputation["csmia"] == found.attribute_imputation["csmia"] > 0.75


def test_csmia_is_the_plain_loop(tmp_path):
    members, others = people(300)
    model = fitted(encoded(LogisticRegression()), members, "income")
    found = inferred(
        tmp_path, model, members, others, column="TOWN", label="income", max={"attribute_advantage": 0.2}
    )
    towns = np.array(["Aix", "Bern", "Cork"])
    for side, column in ((members, "attribute_on_members"), (others, "attribute_on_non_members")):
        own = np.arange(300), (side.income == "low").astype(int)
        scores = [model.predict_proba(side.assign(town=town))[own] for town in towns]
        assert found[column]["csmia"] == pytest.approx((towns[np.argmax(scores, 0)] == side.town).mean())
    assert (found.attrs["verdict"], found.queries["csmia"]) == ("pass", 3 * 600)


@pytest.mark.parametrize("form", ["words", "one-hot", "array"])
def test_numbers_and_one_hot_columns_of_a_regressor(tmp_path, form):
    sides, model = (
        [side.drop(columns="income") for side in people(500)],
        RandomForestRegressor(10, bootstrap=False, max_features=1),
    )
    options = {"column": "hours worked", "label": "age"}
    if form != "words":
        sides, options["column"] = [pd.get_dummies(side, dtype=int) for side in sides], "town"
    if form == "array":
        sides = [(side.drop(columns="age").to_numpy(), side["age"].to_numpy()) for side in sides]
        model, options = model.set_params(random_state=0).fit(*sides[0]), {"column": 0}
    else:
        model = fitted(encoded(model.set_params(random_state=0)), sides[0], "age")
    assert inferred(tmp_path, model, *sides, **options).attribute_advantage_low["csmia"] > 0.1


def test_what_cannot_be_inferred_says_why(tmp_path):
    members, others = people()
    model = fitted(encoded(LogisticRegression()), members.drop(columns="town"), "income")
    with pytest.raises(InputError, match="the model's inputs has no column 'town'"):
        audit(tmp_path, model, members, others, label="income", sensitive=["town"])
    with pytest.raises(InputError, match="--sensitive cannot be used here"):
        audit(tmp_path, predictions(), sensitive=["town"])
    options = {"label": "income", "attacks": ["loss"], "max": CEILING}
    assert audit(tmp_path, model, members, others, **options).attrs["verdict"] == "inconclusive"
    found = audit(tmp_path, model, members, others, sensitive=["age"], budget=1000, **options)
    assert found.attrs["verdict"] == "inconclusive"
    assert "of the budget are left" in found.reason["csmia(column=age)"]


def test_a_table_that_a_grid_trains_leaks_a_column_unless_dp_sgd_protects_it(tmp_path):
    draws = np.random.default_rng(0)
    table = pd.DataFrame(draws.normal(size=(3000, 8))).add_prefix("x")
    table["town"] = draws.choice(["Aix", "Bern", "Cork"], 3000)
    table["label"] = (table.x0 + 2 * draws.normal(size=3000) > 0) * 1
    table.to_csv(tmp_path / "people.csv", index=False)
    data = {"name": "table", "path": tmp_path / "people.csv", "public_rows": 300}
    target = {"model": "mlp2", "epochs": 40, "learning_rate": 0.01, "data": data, "sensitive": ["town"]}
    private = "dp-sgd(epsilon=1, epochs=10, learning_rate=0.005, noise=seeded)"
    grid = {
        "targets": target,
        "defenses": ["none", private],
        "attacks": "csmia",
        "max": {"attribute_advantage": 0.12},
    }
    found = leakgrid.run(grid, out=tmp_path / "out")
    assert (found.status == "ok").all()
    plain = found.defense == "none"
    assert found.attribute_advantage_low[plain].max() > 0.12 > found.attribute_advantage_high[~plain].max()
    verdicts = Gate.read(tmp_path / "out").judge(read_results(tmp_path / "out").records).findings
    assert [each.outcome for each in verdicts] == ["fail", "pass"]
    with pytest.raises(InputError, match="no column 'twn'; nearest: town"):
        leakgrid.run(grid | {"targets": target | {"sensitive": ["twn"]}}, out=tmp_path / "out")
