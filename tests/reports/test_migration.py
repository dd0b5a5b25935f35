"""Results of format 1 open as they did when they were written. Nothing in `released/` changes."""

import json
import re
import shutil

import pytest

from leakgrid.benchmark.publishing import read_results
from leakgrid.reports.migration import migrated
from tests.harness import ROOT

RELEASED = ROOT / "tests/released"
SECOND = RELEASED / "28a0159"


def rows_with_figures(folder):
    lines = (folder / "leaderboard.md").read_text().splitlines()
    return {line for line in lines if line.startswith("|") and re.search(r"\d\.\d", line)}


def shared(cli, folder):
    assert cli("report", folder, "--share")[0] == 0
    return re.sub(r'base64,[^"]*', "", (folder / "report-shared.html").read_text())


@pytest.mark.parametrize("name", ["table", "pate", "watched", "language"])
def test_a_folder_of_the_second_release_keeps_its_verdict_and_figures(name, tmp_path, cli):
    old, folder = SECOND / name, shutil.copytree(SECOND / name, tmp_path / name)
    assert cli("report", folder)[0] == 0
    for file in (*old.glob("*.csv"), old / "records.json"):
        assert (folder / file.name).read_text() == file.read_text()
    then, now = (re.findall("## (.*)", (each / "leaderboard.md").read_text()) for each in (old, folder))
    assert then[0] in now
    assert rows_with_figures(old) - rows_with_figures(folder) == set()
    assert then[0] in shared(cli, folder)
    assert cli("compare", folder, old)[0] == 0


@pytest.mark.parametrize("name", ["run", "games", "audit", "28a0159/table", "28a0159/pate"])
def test_migrated_records_are_written_and_read_as_format_2(name, tmp_path):
    results = read_results(shutil.copytree(RELEASED / name, tmp_path / "old"))
    results.write()
    assert json.loads((results.folder / "records.json").read_text())["format"] == 2
    assert read_results(results.folder) == results


def test_an_old_epsilon_that_is_not_sanitised_stays_out_of_a_shared_report(tmp_path, cli):
    folder = shutil.copytree(SECOND / "pate", tmp_path / "pate")
    _, pate, dp_sgd = (record.guarantee for record in read_results(folder).records)
    page = shared(cli, folder)
    assert f"{pate.epsilon:.2f}" not in page
    assert f"{dp_sgd.epsilon:.2f} (seeded noise)" in page


def test_a_shared_pass_of_the_first_release_says_that_it_had_fewer_checks(tmp_path, cli):
    assert "earlier leakgrid" in shared(cli, shutil.copytree(RELEASED / "run", tmp_path / "run"))


def test_an_old_reason_still_gives_the_option_that_would_mend_it():
    reasons = [record.reason for record in read_results(SECOND / "language").records if record.reason]
    assert [reason.fields["options"] for reason in reasons] == [["--base"]]


def test_only_a_model_that_leakgrid_trained_is_retrainable():
    names = "run", "audit", "28a0159/pate", "28a0159/table", "28a0159/watched", "28a0159/language"
    found = [read_results(RELEASED / name).records[0].retrainable for name in names]
    assert found == [True, False, True, False, False, False]


@pytest.mark.parametrize("weights", [None, "net.safetensors"])
def test_an_old_factory_is_retrainable_unless_it_had_weights(weights):
    old = json.loads((RELEASED / "run/records.json").read_text())
    old["records"][0]["settings"]["target"] = {"name": "factory", "weights": weights}
    assert migrated(old)["records"][0]["retrainable"] == (weights is None)


def test_an_old_pate_is_measured_against_its_own_baseline():
    old = json.loads((RELEASED / "run/records.json").read_text())
    old["records"][0]["settings"]["training"] = {"name": "pate"}
    assert migrated(old)["records"][0]["baseline"] == "pate-baseline"
