"""The files of a real run, and its page as a browser shows it."""

import base64
import csv
import hashlib
import html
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
USER = """onload = () => {
  const after = title => {
    let found = [...document.querySelectorAll("h3")].find(heading => heading.textContent == title);
    while (!found.querySelector("table")) found = found.nextElementSibling;
    return found;
  };
  const board = after("Leakage");
  const place = [...board.querySelectorAll("th")].findIndex(heading => heading.textContent == "Likeness");
  const shown = () => [...board.querySelectorAll("tbody tr")].filter(row => row.offsetHeight);
  const click = () => {
    board.querySelectorAll("th button")[place].click();
    return shown().map(row => parseFloat(row.cells[place].textContent));
  };
  const found = {
    drawn: [...document.images].map(image => image.naturalWidth > 0),
    plotEnds: document.images[0].getBoundingClientRect().bottom,
    matrixScrolls: after("Defenses against kinds of leak").scrollWidth > innerWidth,
    sideways: document.documentElement.scrollWidth > innerWidth,
    linked: [...document.querySelectorAll("nav a")]
      .map(a => document.querySelector(a.hash).textContent.includes(a.text)),
    rising: click(),
    falling: click(),
    figures: ["≥ 1,440 ± 12", "-0.05", "at most 8%", "not reached in 400"].map(figure),
  };
  const input = board.previousElementSibling.querySelector("input");
  input.value = "DECIMALS rounding";
  input.dispatchEvent(new Event("input"));
  parent.postMessage([innerWidth, {...found, filtered: shown().map(row => row.cells[1].textContent)}], "*");
}"""
SCREENS = """<script>const seen = {};
onmessage = ({data}) => document.title = JSON.stringify(Object.assign(seen, {[data[0]]: data[1]}))</script>
<iframe src="report.html" width="1366" height="768"></iframe>
<iframe src="report.html" width="360"></iframe>"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    attacks = [{"name": "gamin-shared", "queries": 1280, "recipe": "improved"}]
    grid = small_grid(seeds=[0, 1], defenses=["none", "untrained", "rounding", "top-k"], attacks=attacks)
    leakgrid.run(grid, out=folder, device="cpu")
    return folder


def browse(page, profile):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [chromium, *flags, "--virtual-time-budget=5000", "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout


def test_the_page_stands_alone_and_works_on_a_desktop_and_a_phone(out, tmp_path):
    # A copy, alone in its folder, whose policy also allows a script that does what a user would.
    digest = base64.b64encode(hashlib.sha256(USER.encode()).digest()).decode()
    page = (out / "report.html").read_text().replace("script-src", f"script-src 'sha256-{digest}'")
    (tmp_path / "report.html").write_text(f"{page}<script>{USER}</script>")
    (tmp_path / "screens.html").write_text(f'<meta charset="utf-8">{SCREENS}')
    shown = browse(tmp_path / "screens.html", tmp_path / "profile")
    screens = json.loads(html.unescape(re.search("<title>(.*)</title>", shown)[1]))
    assert screens.keys() == {"1366", "360"}
    assert screens["1366"]["plotEnds"] < 768
    for found in screens.values():
        assert len(found["drawn"]) >= 3
        assert all(found["drawn"])
        assert len(found["linked"]) > 10
        assert all(found["linked"])
        assert not found["sideways"]
        assert not found["matrixScrolls"]
        assert len(set(found["rising"])) > 1
        assert found["rising"] == sorted(found["rising"]) == found["falling"][::-1]
        assert found["figures"] == [1440, -0.05, 8, None]
        assert found["filtered"] == ["rounding(decimals=2)"]


def test_every_board_has_its_control_and_explains_its_figures(out):
    page = (out / "report.html").read_text()
    for title in ("Leakage", "Query cost", "Fidelity", "M-global (diagnostic)"):
        board = page.split(f">{title}</h3>")[1].split("<h3")[0]
        assert 'class="control"' in board
        assert "What these figures mean" in board
    assert [m.column for question in QUESTIONS for m in question.metrics if not m.meaning] == []


def test_hostile_names_stay_text(out, tmp_path):
    records = [
        record.model_copy(update={"target": HOSTILE}) for record in Results.read(out, QUESTIONS).records
    ]
    publish(Results(tmp_path, HOSTILE, records, QUESTIONS))
    assert browse(tmp_path / "report.html", tmp_path / "profile").count("<script") == 1  # The page's own.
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
