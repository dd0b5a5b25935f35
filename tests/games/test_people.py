"""Who is at risk: groups, every row's risk, and two audits of the same rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from leakgrid import InputError
from leakgrid.core.data import Grouping
from leakgrid.games.membership.groups import by_group, worst_group
from leakgrid.readers.groups import grouping
from tests.audited import audit, encoded, fitted, people, predictions

pytestmark = pytest.mark.usefixtures("tables_only")


def sheet(folder, name):
    return pd.read_csv(folder / "out" / name, keep_default_na=False, na_values=[""])


def uneven():
    """Only the north leaks, and one person lives on an island."""
    table = pd.concat(
        [predictions(400, 3).assign(Region="north"), predictions(1200, 0, seed=1).assign(Region="=south")]
    )
    return table.reset_index(drop=True)


def test_groups_and_rows_of_a_predictions_file(tmp_path):
    table = uneven()
    table.loc[0, "Region"] = "island"
    table.loc[1, "Region"] = " NORTH"
    table.to_csv(tmp_path / "p.csv", index=False)
    found = audit(
        tmp_path, tmp_path / "p.csv", groups=["region"], attacks=["loss"], max={"worst_group_auc": 0.7}
    )
    assert found.auc["loss"] < 0.7
    assert found.attrs["verdict"] == "fail"

    groups, rows = sheet(tmp_path, "groups.csv").set_index("value"), sheet(tmp_path, "rows.csv")
    own = np.array([table[label][row] for row, label in table.label.items()])
    assert groups.auc["north"] == pytest.approx(roc_auc_score(table.member[1:400], own[1:400]))
    assert groups.members.to_dict() == {"'=south": 600, "island": 0, "north": 200}
    assert np.isnan(groups.auc["island"])
    assert "too small to judge" in groups.note["island"]
    assert (rows.row.tolist(), rows.member.tolist()) == ([*range(2, 1602)], table.member.tolist())
    assert rows.risk[rows.member == 1].mean() == pytest.approx(found.auc["loss"], abs=1e-6)
    above = (own > own[table.member == 0].max()).sum()
    assert rows.above_all_non_members.sum() == above
    assert f"{above} of 800" in (tmp_path / "out" / "leaderboard.md").read_text()

    audit(tmp_path, predictions())
    assert not (tmp_path / "out" / "groups.csv").exists()


def test_a_ceiling_on_the_worst_group_needs_every_group(tmp_path, cli):
    table = predictions(1200, 0).assign(town=["Aix", "Aix", "Bern", "Bern"] * 300)
    command = (
        "audit",
        tmp_path / "p.csv",
        "--max",
        "worst_group_auc=0.65",
        "--accept-loss-only",
        "--out",
        tmp_path / "o",
    )
    table.to_csv(tmp_path / "p.csv")
    assert cli(*command, "--group", "town")[0] == 0
    status, printed = cli(*command)
    assert (status, "give --group" in printed) == (3, True)
    status, printed = cli(*command, "--group", "twn")
    assert (status, "no column 'twn'; nearest: town" in printed) == (2, True)
    table.loc[5, "town"] = None
    table.to_csv(tmp_path / "p.csv")
    status, printed = cli(*command, "--group", "town")
    assert (status, "town = (missing) is too small" in " ".join(printed.split())) == (3, True)


@pytest.mark.parametrize(("name", "kind"), [("site", "category"), ("site:each", int)])
def test_codes_are_not_binned(tmp_path, name, kind):
    table = pd.concat([predictions(100, 4 * (site == 7), seed=site).assign(site=site) for site in range(15)])
    audit(tmp_path, table.astype({"site": kind}), groups=[name], attacks=["loss"])
    groups = sheet(tmp_path, "groups.csv").set_index(["column", "value"])
    assert (len(groups), groups.auc.idxmax()) == (15, ("site", 7))


def test_the_intervals_hold_for_all_groups_at_once():
    draws, members = np.random.default_rng(0), np.arange(2000) % 2 == 0
    groups = [Grouping("g", tuple("abcdefghijklmnopqrst"), np.arange(2000) // 100)]
    worst = [
        next(iter(worst_group(by_group(draws.random(2000), members, groups, np.arange(2000))).values()))
        for _ in range(20)
    ]
    assert np.mean([found.value for found in worst]) > 0.58
    assert sum(found.low > 0.5 for found in worst) <= 1  # Uncorrected, about 8 would be.


def test_numbers_are_binned_even_when_most_are_zero():
    found = grouping("gain", pd.Series([0] * 90 + [*range(1, 21)]))
    assert (found.values, np.bincount(found.codes).tolist()) == (("0", "1 to 20"), [90, 20])
    assert grouping("code", pd.Series([10.0, 2.0, 2.0])).values == ("2", "10")
    with pytest.raises(InputError, match="'town' is 'Aix' in every row"):
        grouping("town", pd.Series(["Aix", "aix ", "Aix"]))


@pytest.mark.parametrize("kind", ["names", "array", "module"])
@pytest.mark.parametrize("is_input", [False, True])
def test_the_column_need_not_be_an_input(tmp_path, kind, is_input):
    sides = [side.assign(town=side.town.map({"Aix": 0, "Bern": 1, "Cork": 2})) for side in people()]
    columns = ["age", "hours worked", *["town"] * is_input]
    inputs = sides[0][columns] if kind == "names" else sides[0][columns].to_numpy()
    model = LogisticRegression().fit(inputs, sides[0].income)
    if kind == "module":
        weights = {"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)}
        (model := torch.nn.Linear(len(columns), 1)).load_state_dict(weights)
    options = {"label": "income", "attacks": ["loss"]}
    plain = audit(tmp_path, model, *(side[[*columns, "income"]] for side in sides), **options)
    found = audit(tmp_path, model, *sides, groups=["town", "income", "age"], **options)
    assert found.auc["loss"] == plain.auc["loss"]
    groups = sheet(tmp_path, "groups.csv")
    assert groups.groupby("column").members.agg(["size", "sum"]).to_numpy().tolist() == [
        [5, 200],
        [2, 200],
        [3, 200],
    ]


def test_one_hot_columns_are_one_column(tmp_path):
    sides = [pd.get_dummies(side, columns=["town"], drop_first=True) for side in people()]
    model = fitted(LogisticRegression(), sides[0], "income")
    audit(tmp_path, model, *sides, label="income", groups=["town"], attacks=["loss"])
    counts = people()[0].town.replace("Aix", "(none of these)").value_counts().to_dict()
    assert sheet(tmp_path, "groups.csv").set_index("value").members.to_dict() == counts


def test_every_row_has_a_risk_that_repeats_as_the_report_says(tmp_path):
    table = pd.concat(people(450))
    members, others = table[:750], table[750:]
    model, risks = fitted(encoded(RandomForestClassifier(10, random_state=0)), members, "income"), []
    for seed in (0, 1):
        audit(tmp_path, model, members, others, label="income", attacks=["rmia"], seed=seed)
        risks.append(sheet(tmp_path, "rows.csv"))
        assert risks[-1].row.tolist() == [*range(900)]
    both = (risks[0].attack == "rmia") & (risks[1].attack == "rmia") & (risks[0].member == 1)
    said = float((tmp_path / "out" / "leaderboard.md").read_text().split("rank correlation ")[1][:4])
    assert 0.4 < said <= risks[0].risk[both].corr(risks[1].risk[both], "spearman") + 0.03


def test_compare_pairs_two_audits_of_the_same_rows(tmp_path, cli):
    for name, table in {
        "a": predictions(600, 0.6),
        "b": predictions(600, 0.5),
        "c": predictions(600, 0.6)[::-1],
    }.items():
        table.to_csv(tmp_path / f"{name}.csv")
        cli("audit", tmp_path / f"{name}.csv", "--attack", "loss", "--out", tmp_path / name)
    assert (
        "Less leaks from the second run, paired row by row"
        in cli("compare", tmp_path / "a", tmp_path / "b")[1]
    )
    printed = cli("compare", tmp_path / "a", tmp_path / "c")[1]
    assert "cannot tell them apart" in printed
    assert "row by row" not in printed
