import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import leakgrid
from leakgrid import InputError
from leakgrid.benchmark.publishing import republish
from tests.audited import encoded, people

MEMBERS, OTHERS = people(400)


def sweep(folder, ceiling=0.62, **target):
    sides = {"model": "given", "members": MEMBERS, "non_members": OTHERS, "label": "income"}
    grid = {"targets": sides | target, "attacks": "rmia(references=8)", "max": {"auc": ceiling}}
    return leakgrid.run(grid, out=folder)


def test_the_most_useful_setting_that_passes_is_confirmed_on_other_members(tmp_path):
    seen = []

    def train(inputs, labels, depth):
        seen.append((depth, set(inputs.index)))
        return encoded(DecisionTreeClassifier(max_depth=depth, random_state=0)).fit(inputs, labels)

    found = sweep(tmp_path, train=train, settings={"depth": [1, 2, "None"]})
    assert found.attrs == {"verdict": "pass", "chosen": {"train": "train(depth=2)"}}
    worst = found.groupby("target").auc.max()
    assert worst["train(depth=None)"] > 0.62 > worst["train(depth=2) on a fresh split"]
    assert seen[0] == (1, set(range(400)))
    depth, fresh = seen[-9]
    assert (depth, len(fresh), 150 < len(fresh & set(range(400))) < 250) == (2, 400, True)
    assert republish(tmp_path)[1].outcome == "pass"
    assert "is train(depth=2), and a fresh split confirms it" in (tmp_path / "leaderboard.md").read_text()
    assert (tmp_path / "pictures" / "accuracy-against-leakage-for-train.png").is_file()


def test_a_setting_that_was_only_lucky_does_not_pass(tmp_path, unreported):
    calls = []

    def train(inputs, labels, depth):
        calls.append(depth)
        return encoded(DecisionTreeClassifier(max_depth=depth if len(calls) <= 9 else None)).fit(
            inputs, labels
        )

    assert sweep(tmp_path, train=train, settings={"depth": 1}).attrs == {"verdict": "fail", "chosen": {}}


def test_with_no_setting_that_passes_the_verdict_is_the_worst(tmp_path, unreported):
    settings = {"decisiontreeregressor__max_depth": [12, 20]}
    found = sweep(tmp_path, source=encoded(DecisionTreeRegressor()), settings=settings, label="hours worked")
    assert found.attrs == {"verdict": "fail", "chosen": {}}
    assert (found.target.nunique(), np.isfinite(found.r2).all()) == (2, True)


def test_a_group_is_not_trained_on_and_the_choice_names_its_defense(tmp_path, unreported):
    model = DecisionTreeRegressor(max_depth=1).fit(MEMBERS[["hours worked"]].to_numpy(), MEMBERS.age)
    sides = {
        name: side[["hours worked", "age"]].assign(old=side.age > 50)
        for name, side in (("members", MEMBERS), ("non_members", OTHERS))
    }
    target = {
        "model": "given",
        "source": model,
        "label": "age",
        "groups": ["old"],
        "settings": {"max_depth": 1},
    }
    grid = {
        "targets": target | sides,
        "defenses": "rounding",
        "attacks": "rmia(references=4)",
        "max": {"auc": 0.7},
    }
    found = leakgrid.run(grid, out=tmp_path)
    assert found.r2.max() < 0.1
    assert [*found.attrs["chosen"].values()] == [
        "DecisionTreeRegressor(max_depth=1) behind rounding(decimals=2)"
    ]


def test_xgboost_is_swept_on_labels_that_are_words(tmp_path, unreported):
    found = sweep(
        tmp_path, 0.7, source=encoded(XGBClassifier(n_estimators=3)), settings={"xgbclassifier__max_depth": 2}
    )
    assert (found.attrs["verdict"], found.accuracy.min() > 0.7) == ("pass", True)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (
            {"source": DecisionTreeClassifier(), "settings": {"maxdepth": 2}},
            "no setting 'maxdepth'; nearest: max_depth",
        ),
        ({"source": DecisionTreeClassifier(), "settings": {"max_depth": []}}, "no empty list"),
        (
            {"train": lambda inputs, labels: None, "settings": {"depth": 2}},
            "unexpected keyword argument 'depth'",
        ),
        ({"source": lambda rows: rows, "settings": {"depth": 2}}, "needs a scikit-learn estimator"),
        ({"settings": {"depth": 2}}, "source: the model must be given"),
    ],
)
def test_sweeps_that_are_refused(tmp_path, target, message):
    with pytest.raises(InputError, match=message):
        sweep(tmp_path, **target)
