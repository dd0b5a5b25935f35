"""Nothing of the user's may reach a shared report."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import leakgrid
from leakgrid.benchmark import sharing
from leakgrid.core.notice import Notice
from leakgrid.core.record import SEEDED_CAVEAT, Guarantee
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.results import Results
from tests.harness import ROOT

MARK = "zebedee"


def shared(cli, folder):
    assert cli("report", folder, "--share")[0] == 0
    page = (folder / "report-shared.html").read_text()
    return re.sub(r"base64,[^\"]*", "", page)


def pictures(page):
    return re.findall(r'<img alt="([^"]*)"', page)


@pytest.fixture
def games(tmp_path):
    return shutil.copytree(ROOT / "tests/released/games", tmp_path / MARK)


def test_an_audit_keeps_its_verdict_and_loses_every_name(tmp_path, cli):
    inputs, labels = load_digits(return_X_y=True)
    table = pd.DataFrame(inputs[:, 18:30]).add_prefix(MARK).assign(label=[f"{MARK}{y % 3}" for y in labels])
    table[f"{MARK}_ward"] = np.arange(len(table)) // 2 % 2
    files = tmp_path / f"{MARK}-in.csv", tmp_path / f"{MARK}-out.csv"
    for start, file in enumerate(files):
        table[start::2].to_csv(file, index=False)
    forest = type(f"{MARK}Forest", (RandomForestClassifier,), {})(10, random_state=0)
    forest.fit(table[::2].drop(columns="label"), table.label[::2])
    columns = {"groups": ["label"], "sensitive": [f"{MARK}_ward"]}
    found = leakgrid.audit(
        forest, *files, attacks=["loss"], max={"auc": 0.52}, out=tmp_path / MARK, **columns
    )
    assert (tmp_path / MARK / "report.html").read_text().count(MARK) > 20

    page = shared(cli, tmp_path / MARK)
    assert MARK not in page.lower()
    assert tmp_path.name not in page
    assert "Verdict: fail" in page
    assert f"{found.auc.max():.3f}" in page
    assert pictures(page) == ["ROC curves"]


def test_no_picture_of_the_data_is_shared(games, cli):
    page = shared(cli, games)
    assert pictures(page)
    assert {t for t in pictures(page) if " against " not in t} == {"Exposure during training", "ROC curves"}
    for kept in ("Defenses against kinds of leak", "M-global (diagnostic)", "mnist-sample", "[[parts]]"):
        assert kept in page


def test_free_text_in_settings_and_messages_is_left_out(games, cli):
    results = Results.read(games, QUESTIONS)
    records = [
        record.model_copy(
            update={
                "target": f"{record.target}({MARK})",
                "attack": f"{record.attack}(format={MARK})",
                "knowledge": MARK,
                "warnings": (Notice.of(MARK),),
                "metrics": record.metrics | {"column": MARK},
                "settings": record.settings
                | {key: record.settings[key] | {"path": f"/{MARK}"} for key in ("data", "attack")},
            }
        )
        for record in results.records
    ]
    records.append(
        records[0].model_copy(
            update={"status": "failed", "reason": Notice.of(MARK), "defense": MARK, "settings": {}}
        )
    )
    replace(results, records=records, title=MARK, command=("run", MARK)).write()
    (games / "ceilings.json").write_text('{"ceilings": {"likeness": 0.99}}')
    page = shared(cli, games)
    assert MARK not in page
    assert "Verdict: inconclusive" in page


def test_a_new_games_blocks_are_private_until_it_vouches_for_them(games, cli, monkeypatch):
    vouched = Table("Counts", "", ["Rows"], [Row(["12"])]).shareable()
    blocks = [Table(MARK, "", ["Text"], [Row([MARK])]), Picture(MARK, "", b""), vouched]
    new = replace(QUESTIONS[0], section=lambda results: Section("A new game", "", blocks))
    monkeypatch.setattr(sharing, "QUESTIONS", [new, *QUESTIONS[1:]])
    page = shared(cli, games)
    assert MARK not in page
    assert "Counts" in page


def test_an_earlier_shared_report_does_not_outlive_its_results(games, cli, tables_only):
    shared(cli, games)
    cli("report", games)
    assert not (games / "report-shared.html").exists()
    assert cli("report", games.parent, "--share")[0] == 2


@pytest.mark.parametrize(
    ("caveat", "is_shared"),
    [
        (None, True),
        ([SEEDED_CAVEAT, Notice("sanitised", "not sanitised by hand, but by noise")], True),
        ([SEEDED_CAVEAT, Notice("not sanitised", "reworded")], False),
        (Notice("a kind of a later release", "harmless"), False),
        ("depends on the votes", False),
    ],
)
def test_an_epsilon_is_shared_only_under_caveats_that_are_known_to_allow_it(games, cli, caveat, is_shared):
    results = Results.read(games, QUESTIONS)
    guarantee = Guarantee(epsilon=77.77, delta=1e-5, accountant="rdp", caveat=caveat)
    (record,) = (record for record in results.records if record.game == "one-run")
    refuted = {"guarantee": guarantee, "metrics": record.metrics | {"epsilon_lower": 99.0}}
    replace(results, records=[record.model_copy(update=refuted)]).write()
    page = shared(cli, games)
    assert "Verdict: fail" in page
    assert ("77.77" in page) == is_shared
    assert ("≤ (not shared)" in page) == ("a ceiling that is not shared" in page) == (not is_shared)
    assert not re.search(r"(≤|of) nan", page)
