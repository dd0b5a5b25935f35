"""What the first release (7ead1f5) stored or was built on still opens and runs. `released/` never changes."""

import shutil

import pandas as pd
import pytest

from tests.harness import ROOT, stored

RELEASED = ROOT / "tests/released"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("run", ["Verdict: pass", "earlier leakgrid", "ROC curves", "rounding(decimals=1)"]),
        ("games", ["Reconstructions from", "Exposure by insertion count", "Measured and claimed ε"]),
        ("audit", ["Verdict: pass", "What does LogisticRegression leak?", "0.606", "Most exposed records"]),
    ],
)
def test_a_results_folder_opens_whole(name, shown, tmp_path, cli):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    assert cli("report", folder)[0] == 0
    assert (folder / "results.csv").read_text() == (RELEASED / name / "results.csv").read_text()
    page = (folder / "leaderboard.md").read_text()
    assert [text for text in shown if text not in page] == []
    assert cli("compare", folder, RELEASED / name)[0] == 0


def test_a_baseline_still_gates(cli, tables_only):
    baseline = RELEASED / "run/results.csv"
    status, printed = cli("check", RELEASED / "grid.toml", "--baseline", baseline, "--fail-on", "weaker")
    assert (status, "lira(references=2): auc" in printed) == (0, True), printed


def test_an_old_store_is_kept_but_never_served(tmp_path, cli, tables_only):
    folder = shutil.copytree(RELEASED / "games", tmp_path / "games")
    (tmp_path / "grid.toml").write_text(
        (RELEASED / "games.toml").read_text().replace('{ name = "gamin-shared", queries = 2560 }, ', "")
    )
    before = stored(folder)
    assert cli("run", tmp_path / "grid.toml", "--out", folder)[0] == 0
    assert before.items() <= stored(folder).items()
    old, new = (pd.read_csv(run / "results.csv").set_index("attack") for run in (RELEASED / "games", folder))
    assert set(old.evidence).isdisjoint(new.evidence)
    assert new.auc["loss"] == pytest.approx(old.auc["loss"], abs=1e-3)
