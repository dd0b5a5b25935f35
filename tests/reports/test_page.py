"""The files of a real run, and its page as a browser shows it."""

import csv
import json
import os
import re
import shutil
import subprocess

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import leakgrid
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports.publish import publish
from leakgrid.reports.results import Results
from tests.harness import small_grid

HOSTILE = '=1+1 <script>document.title="owned"</script> | [x](y) $\\frac$'
MEASURE = """<script>onload = () => document.title = JSON.stringify({
  drawn: [...document.images].map(image => image.naturalWidth > 0),
  firstTableEnds: document.querySelector("table").getBoundingClientRect().bottom,
  sideways: document.documentElement.scrollWidth > innerWidth})</script>"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    attacks = [{"name": "gamin-shared", "queries": 1280, "recipe": "improved"}]
    grid = small_grid(seeds=[0, 1], defenses=["none", "untrained", "rounding"], attacks=attacks)
    leakgrid.run(grid, out=folder, device="cpu")
    return folder


def browse(page, profile):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [chromium, *flags, "--window-size=1366,768", "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout


def test_the_page_stands_alone_and_answers_on_its_first_screen(out, tmp_path):
    # A copy, alone in its folder, with a script that measures it in place of the rule that forbids scripts.
    alone = tmp_path / "report.html"
    alone.write_text(re.sub("<meta http-equiv[^>]*>", MEASURE, (out / "report.html").read_text()))
    shown = browse(alone, tmp_path / "profile")
    measured = json.loads(re.search("<title>(.*)</title>", shown)[1])
    assert len(measured["drawn"]) >= 3
    assert all(measured["drawn"])
    assert measured["firstTableEnds"] < 600
    assert not measured["sideways"]
    boards = ("Leakage", "Query cost", "Fidelity", "M-global (diagnostic)")
    for title in boards:
        assert 'class="control"' in shown.split(f"<h3>{title}</h3>")[1].split("</table>")[0]


def test_hostile_names_stay_text(out, tmp_path):
    records = [
        record.model_copy(update={"target": HOSTILE}) for record in Results.read(out, QUESTIONS).records
    ]
    publish(Results(tmp_path, HOSTILE, records, QUESTIONS))
    assert "<script" not in browse(tmp_path / "report.html", tmp_path / "profile")
    markdown = (tmp_path / "leaderboard.md").read_text()
    assert "<script" not in markdown
    assert "[x](y)" not in markdown
    with (tmp_path / "results.csv").open() as file:
        assert next(csv.DictReader(file))["target"] == f"'{HOSTILE}"


def test_a_strict_parser_accepts_every_json_file(out):
    files = list(out.rglob("*.json"))
    assert len(files) > 10
    for path in files:
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_tensorboard_has_curves_and_images(out):
    tags = EventAccumulator(str(min(out.glob("tensorboard/*/*")))).Reload().Tags()
    assert {"by_queries/m_global", "by_queries/likeness"} <= set(tags["scalars"])
    assert "reconstructions" in tags["images"]
