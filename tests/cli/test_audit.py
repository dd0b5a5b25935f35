import json
from xml.etree import ElementTree

import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

from tests.audited import predictions


@pytest.fixture
def audit(cli, tmp_path):
    def run(table, *arguments, name="p.csv"):
        table.to_csv(tmp_path / name, index=False)
        return cli("audit", tmp_path / name, "--out", tmp_path / "out", *arguments)

    return run


def test_predictions_need_no_other_argument(audit, cli, tmp_path):
    table = predictions(103)
    status, printed = audit(table)
    assert status == 0
    assert "Attacks that could not run" in printed
    loss = pd.read_csv(tmp_path / "out/results.csv").set_index("attack").loc["loss"]
    own = pd.Series([row[row.label] for _, row in table.iterrows()])
    assert loss.auc == pytest.approx(roc_auc_score(table.member, own))
    assert list(load_file(tmp_path / "out" / loss.evidence)["scores"].argsort()) == list(own.argsort())
    report = (tmp_path / "out/leaderboard.md").read_text()
    assert f"| p.csv, row {own[table.member == 1].idxmax() + 2} |" in report
    assert cli("report", tmp_path / "out") == (0, printed)


@pytest.mark.parametrize(
    ("table", "flags", "status", "message"),
    [
        (predictions(1000), [], 1, "above the ceiling"),
        (predictions(1000, gap=0), [], 3, "--accept-loss-only"),
        (predictions(1000, gap=0), ["--accept-loss-only"], 0, "Verdict: pass"),
        (predictions(10, gap=5), ["--accept-loss-only"], 3, "at least 100 members"),
        (
            predictions(400).assign(label="cat", cat=1.0, dog=0.0, éland=0.0),
            ["--accept-loss-only"],
            3,
            "same score",
        ),
        (predictions(10).assign(dog=None), [], 2, "error: p.csv, row 2, column 'dog'"),
        (predictions(10), ["--budget", "5"], 2, "--budget cannot be used here"),
        (predictions(10), ["--members", "m.csv"], 2, "takes no --members"),
        (predictions(10), ["--outputs", "scores"], 2, "--outputs cannot be 'scores'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_exit_status_is_the_verdict(audit, tmp_path, table, flags, status, message):
    found, printed = audit(table, "--max", "auc=0.6", *flags)
    assert found == status
    assert message in printed
    if status != 2:
        json.loads((tmp_path / "out/records.json").read_text(), parse_constant=pytest.fail)


def test_hostile_names_stay_text(audit, tmp_path):
    classes = "<script>alert(1)</script>", "=1+1|[a](b)", "$\\frac{$]]>\x07"
    table, junit = predictions(300, classes=classes), tmp_path / "junit.xml"
    assert audit(table, "--max", "auc=0.5", "--junit", junit, name="=cmd<img src=x>&.csv")[0] == 1
    for name in ("report.html", "leaderboard.md"):
        text = (tmp_path / "out" / name).read_text()
        assert "&lt;script&gt;" in text
        assert "<script>alert" not in text
        assert "<img src=x" not in text
    assert "=1+1\\|\\[a\\](b)" in text
    assert pd.read_csv(tmp_path / "out/results.csv").target[0].startswith("'=cmd")
    assert ElementTree.parse(junit).find(".//testsuite[@failures='1']") is not None


def test_the_results_never_overwrite_the_input(cli, tmp_path):
    predictions().to_csv(path := tmp_path / "results.csv")
    before = path.read_bytes()
    assert cli("audit", path, "--out", tmp_path)[0] == 2
    assert path.read_bytes() == before


def test_one_command_says_whether_a_defense_would_help(audit):
    flags = "--defense", "rounding(decimals=6)", "--defense", "Labels-Only", "--attack", "loss"
    status, printed = audit(predictions(3000, gap=2), *flags)
    ranking = printed.split("Can an attacker")[0].splitlines()
    assert status == 0
    assert any("rounding(decimals=6)" in line and "No difference" in line for line in ranking)
    assert any("labels-only" in line and "less); still leaks" in line for line in ranking)
