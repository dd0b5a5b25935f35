"""People with several rows each."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import leakgrid
from leakgrid.benchmark.publishing import read_results
from leakgrid.stats.roc import Roc
from tests.audited import audit

pytestmark = pytest.mark.usefixtures("unreported")

INPUTS = list("abcdefgh")


def visits(people=400, each=15):
    """Half of the columns are nearly the same in all of a person's rows. Half of the people train."""
    draws, owner = np.random.default_rng(1), np.repeat(np.arange(people), each)
    own = draws.normal(size=(people, 4))[owner] + 0.05 * draws.normal(size=(len(owner), 4))
    table = pd.DataFrame(np.hstack([own, draws.normal(size=own.shape)]), columns=INPUTS)
    table["label"] = (table.h + draws.normal(size=people)[owner] + draws.normal(size=len(owner)) > 0) * 1
    table["patient"] = np.char.add("P", draws.permutation(people).astype(str))[owner]
    return table[owner < people // 2], table[owner >= people // 2]


def trained(model, rows):
    return model.fit(rows[INPUTS], rows.label)


def test_a_ceiling_holds_for_people_where_their_rows_are_below_it(tmp_path):
    members, others = visits(600, 30)
    model = trained(HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=16), members)
    found = audit(tmp_path, model, members, others, person="patient", attacks=["loss"], max={"auc": 0.62})
    both = pd.concat([members.assign(member=1), others.assign(member=0)])
    margins = model.decision_function(both[INPUTS]) * (2 * both.label - 1)
    people = both.assign(margin=margins).groupby("patient")[["member", "margin"]].mean()
    assert found.person_auc["loss"] == pytest.approx(roc_auc_score(people.member, people.margin), abs=1e-3)
    assert found.auc["loss"] < 0.62 < found.person_auc_low["loss"]
    assert found.attrs["verdict"] == "fail"


def test_a_sound_split_by_person_passes_and_references_take_whole_people(tmp_path):
    members, others = visits(1000, 5)
    sizes = []

    def train(inputs, labels):
        assert "patient" not in inputs
        sizes.extend(pd.concat([members, others]).set_index("a").patient[inputs.a].value_counts())
        return LogisticRegression().fit(inputs, labels)

    model = trained(LogisticRegression(), members)
    found = audit(tmp_path, model, members, others, person="patient", train=train, max={"auc": 0.65})
    assert set(sizes) == {5}
    assert (found.attrs["verdict"], found.reason.dropna().tolist()) == ("pass", [])


def test_without_the_option_the_column_is_named_and_the_split_is_not_blamed(tmp_path):
    members, others = visits()
    options = {"attacks": ["loss"], "max": {"auc": 0.7}, "accept_loss_only": True}
    found = audit(tmp_path, trained(LogisticRegression(), members), members, others, **options)
    assert found.attrs["verdict"] == "inconclusive"
    assert "--person patient" in found.reason["loss"]
    assert "differ in kind" not in found.reason["loss"]


def test_people_on_both_sides_cannot_pass(tmp_path):
    rows = pd.concat(visits()).sample(frac=1, random_state=0)
    options = {"attacks": ["loss"], "max": {"auc": 0.7}, "accept_loss_only": True, "person": "patient"}
    found = audit(tmp_path, trained(LogisticRegression(), rows[:3000]), rows[:3000], rows[3000:], **options)
    assert found.attrs["verdict"] == "inconclusive"
    assert "400 of the people have rows among both" in found.reason["loss"]


def test_many_rows_of_few_people_are_too_few(tmp_path):
    members, others = visits(60, 50)
    options = {"attacks": ["loss"], "max": {"auc": 0.9}, "accept_loss_only": True, "person": "patient"}
    found = audit(tmp_path, trained(LogisticRegression(), members), members, others, **options)
    assert found.attrs["verdict"] == "inconclusive"


def test_intervals_cover_chance_when_a_persons_rows_are_alike():
    draws, owner = np.random.default_rng(0), np.repeat(np.arange(200), 20)
    covered = np.zeros(2)
    for _ in range(100):
        scores = draws.normal(size=200)[owner] + 0.3 * draws.normal(size=len(owner))
        intervals = (Roc(scores, owner < 100, persons).auc() for persons in (owner, None))
        covered += [low <= 0.5 <= high for _, low, high in intervals]
    assert covered[0] >= 92
    assert covered[1] < 50


def test_a_grid_trains_on_whole_people_and_names_rows_as_the_file_does(tmp_path):
    table = pd.concat(visits(900, 6))
    table.to_csv(tmp_path / "visits.csv", index=False)
    data = {"name": "table", "path": str(tmp_path / "visits.csv"), "person": "patient"}
    target = {"model": "mlp1", "epochs": 30, "learning_rate": 0.02, "data": data}
    grid = {"targets": target, "defenses": ["none", "untrained"], "attacks": "lira(references=4)"}
    found = leakgrid.run(grid, out=tmp_path / "out").set_index("defense")
    assert found.person_auc["none"] > found.auc["none"] > 0.55
    assert found.person_auc_low["untrained"] < 0.5 < found.person_auc["untrained"] + 0.1
    for exposed in read_results(tmp_path / "out").records[0].details["score"]["most_exposed"]:
        assert str(table.label.iloc[int(exposed["place"]) - 2]) == exposed["class"]


def test_a_grid_names_a_column_of_people_but_none_of_adults(tmp_path, adult):
    pd.concat(visits(900, 6)).to_csv(tmp_path / "visits.csv", index=False)
    adult.rename(columns={"income": "label"}).to_csv(tmp_path / "adult.csv", index=False)
    for name, reason in (("visits.csv", 'person = "patient"'), ("adult.csv", "None")):
        target = {"model": "soft", "epochs": 2, "learning_rate": 0.05, "data": str(tmp_path / name)}
        found = leakgrid.run({"targets": target, "attacks": "loss"}, out=tmp_path / "out")
        assert reason in str(found.reason[0]).replace("nan", "None")


def scored(sizes, gaps, labels):
    """Predictions for people with so many rows each. Every other person is a member, and gains the gap."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    sure = special.expit(
        np.random.default_rng(0).normal(size=len(owner)) + 1 + (gaps * (np.arange(len(sizes)) % 2))[owner]
    )
    first = np.where(labels[owner] == "a", sure, 1 - sure)
    return pd.DataFrame(
        {"member": owner % 2, "label": labels[owner], "a": first, "b": 1 - first, "who": owner}
    )


def test_one_person_with_most_of_the_rows_does_not_excuse_the_others(tmp_path):
    table = scored([3000, 3000, *[5] * 600], np.full(602, 2.0), np.array(list("aabb" * 151))[:602])
    assert audit(tmp_path, table, person="who", attacks=["loss"], max={"auc": 0.6}).attrs["verdict"] == "fail"


def test_a_class_is_judged_by_person_too(tmp_path):
    rare = np.arange(2000) < 200
    table = scored([25] * 2000, 0.5 * rare, np.where(rare, "b", "a"))
    options = {"person": "who", "attacks": ["loss"], "accept_loss_only": True}
    assert audit(tmp_path, table, max={"auc": 0.75}, **options).attrs["verdict"] == "inconclusive"
    assert audit(tmp_path, table, max={"auc": 0.75, "person_auc": 0.99}, **options).attrs["verdict"] == "pass"


def test_a_predictions_file_names_its_column_of_people_too(tmp_path):
    table = scored([10] * 400, np.zeros(400), np.array(list("aabb" * 100)))
    found = audit(tmp_path, table, attacks=["loss"], accept_loss_only=True, max={"auc": 0.7})
    assert found.attrs["verdict"] == "inconclusive"
    assert "--person who" in found.reason["loss"]
