"""The scorecard gives each defense's worst figures, and never ranks what it does not know."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from leakgrid.core.notice import Notice
from leakgrid.core.record import Guarantee, Record, Training
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports import plots
from leakgrid.reports.publish import publish
from leakgrid.reports.results import Results
from leakgrid.reports.scorecard import views
from leakgrid.reports.scorecard.card import Scorecard
from tests.harness import without_plots

HALF, ALL = (Training(share=share, canaries=False) for share in ("half", "all"))


def around(column, value, half=0.01):
    return {column: value, f"{column}_low": value - half, f"{column}_high": value + half}


def cell(defense, accuracy, auc, attack="lira", **fields):
    metrics = around("accuracy", accuracy) | {"commonest_accuracy": 0.3} | (around("auc", auc) if auc else {})
    usual = {"target": "net", "game": "membership", "status": "ok", "training": HALF, "queries": 100}
    usual["details"] = {"score": {}}
    usual["metrics"] = metrics | fields.pop("metrics", {})
    return [Record(**usual | fields, defense=defense, attack=attack, seed=seed) for seed in range(3)]


USUAL = [
    *cell("none", 0.9, 0.8),
    *cell("none", 0.9, 0.7, "loss"),
    *cell("mild", 0.895, 0.795),
    *cell("mild", 0.895, 0.6, "loss"),
    *cell("fair", 0.88, 0.6),
    *cell("fair", 0.88, 0.65, "loss"),
    *(record for attack in ("lira", "loss") for record in cell("firm", 0.82, 0.51, attack)),
    *(record for attack in ("lira", "loss") for record in cell("twin", 0.81, 0.515, attack)),
    *cell("untrained", 0.1, 0.5),
]


def results(records, folder=Path(), **fields):
    return Results(folder, "grid", records, QUESTIONS, **fields)


def conclusions(records, **fields):
    card = Scorecard.of(results(records, **fields))
    return " ".join(card.conclusions(card.boards[0]))


def test_each_row_has_the_worst_figure_of_any_attack():
    frame = Scorecard.of(results(USUAL)).frame
    assert list(frame.columns[:8]) == [
        *["target", "defense", "published", "accuracy", "epsilon"],
        "auc",
        "auc_low",
        "auc_high",
    ]
    worst = {"none": 0.8, "firm": 0.51, "twin": 0.515, "fair": 0.65, "mild": 0.795, "untrained": 0.5}
    assert (list(frame.defense), list(frame.auc)) == (list(worst), pytest.approx(list(worst.values())))


def test_seeds_that_agree_give_no_interval():
    rows = Scorecard.of(results([*USUAL, *cell("same", 0.9, None, metrics={"auc": 0.5})])).frame
    assert rows[rows.auc_low.isna()].defense.tolist() == ["same"]


def test_a_defense_that_an_entered_attack_breaks_loses_its_rank():
    entered = [
        *cell("firm", 0.82, 0.7, "mine", entered=True),
        *cell("twin", 0.81, 0.52, "mine", entered=True),
    ]
    records = [record.model_copy(update={"protocol": "track"}) for record in (*USUAL, *entered)]
    rows = Scorecard.of(results(records)).frame.set_index("defense")
    assert (rows.auc["firm"], rows.unranked["firm"]) == (pytest.approx(0.51), "an entered attack finds more")
    assert "the safest is twin" in conclusions(records)


def test_it_names_the_safest_at_each_cost_and_those_that_are_alike():
    assert conclusions(USUAL) == (
        "Within 1 point of the undefended accuracy, "
        "no defense is shown to leak less than the undefended model. "
        "Within 3 points of the undefended accuracy, the safest is fair (AUC: 0.650). "
        "Within 10 points of the undefended accuracy, the safest is firm (AUC: 0.510). "
        "It cannot be told apart from twin."
    )


CRASH = {"status": "failed", "reason": Notice.of("NaN"), "metrics": {}}
REFUTED = {"guarantee": Guarantee(epsilon=1, delta=1e-5, accountant="own"), "metrics": {"epsilon_lower": 3}}


@pytest.mark.parametrize(
    ("lira", "why"),
    [
        (cell("sly", 0.9, 0.5, **CRASH), "lira did not finish"),
        (cell("sly", 0.9, 0.5, warnings=[Notice.of("one score")]), "one score"),
        (cell("sly", 0.9, 0.5, **REFUTED), "contradicts"),
        (cell("sly", 0.9, 0.5)[:2], "did not face every attack"),
        ([], "did not face every attack"),
    ],
)
def test_a_doubtful_entry_is_not_ranked(lira, why):
    records = [*USUAL, *lira, *cell("sly", 0.9, 0.5, "loss")]
    row = Scorecard.of(results(records)).frame.set_index("defense").loc["sly"]
    assert why in row.unranked
    assert pd.isna(row.auc) == ("finish" in why)
    assert "sly" not in conclusions(records)


def test_a_model_that_guesses_the_commonest_class_is_not_ranked_however_little_it_costs():
    records = [*cell("none", 0.33, 0.8), *cell("constant", 0.305, 0.5)]
    assert conclusions(records).endswith(
        "1, 3 or 10 points of the undefended accuracy, no defense can be ranked."
    )


def test_nothing_is_ranked_if_the_control_leaks_as_much():
    records = [*USUAL[:-3], *cell("untrained", 0.1, 0.795)]
    assert "do not tell the undefended model from the control" in conclusions(records)


def test_a_defense_that_does_not_apply_keeps_an_empty_row():
    records = [*USUAL, *cell("odd", 0.9, 0.5, status="not_applicable", reason=Notice.of("no rows"))]
    row = Scorecard.of(results(records)).frame.set_index("defense").loc["odd"]
    assert (row.unranked, pd.isna(row.auc)) == ("it does not apply: no rows", True)


def inverted(defense, attack, **metrics):
    return cell(defense, 0.95, None, attack, game="inversion", training=ALL, metrics=metrics)


def test_what_was_not_run_is_empty_and_a_cost_that_was_not_reached_is_a_bound(tmp_path):
    records = [
        *USUAL,
        *inverted("none", "probe", likeness=0.8, queries_to_likeness=50),
        *inverted("none", "gamin", likeness=0.7, queries_to_likeness=25, m_global=0.1, fidelity=0.7),
        *inverted("firm", "probe", likeness=0.2),
        *inverted("twin", "probe", likeness=0.5, queries_to_likeness=40)[:1],
        *inverted("twin", "probe", likeness=0.4)[1:],
    ]
    with without_plots():
        publish(results(records, tmp_path))
    frame = pd.read_csv(tmp_path / "scorecard.csv").set_index("defense")
    assert list(
        frame.loc["none", ["accuracy", "likeness", "queries_to_likeness", "m_global"]]
    ) == pytest.approx([0.9, 0.8, 25, 0.1])
    assert frame.loc["none", "accuracy_of"] == "trained on a random half of the private rows"
    assert frame.loc["fair", ["likeness", "epsilon"]].isna().all()
    lines = {
        line.split()[1]: line
        for line in (tmp_path / "scorecard.md").read_text("utf-8").splitlines()
        if "|" in line
    }
    assert lines["firm"].endswith("| — | — | over 100 |")
    assert "| ≥ 80 (" in lines["twin"]
    assert lines["fair"].endswith("| — | — | — | — |")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.partition("<h2>")[2].startswith("Scorecard")


def test_published_rows_are_ranked_only_if_the_controls_match():
    published = Scorecard.of(results(USUAL)).frame
    entry = [record for attack in ("lira", "loss") for record in cell("mine", 0.9, 0.55, attack)]
    controls = [record for record in USUAL if record.defense in ("none", "untrained")]
    card = Scorecard.of(results([*controls, *entry], published=published))
    assert list(card.frame.defense[~card.frame.published]) == ["none", "mine", "untrained"]
    assert "3 points of the undefended accuracy, the safest is mine" in card.conclusions(card.boards[0])[1]
    weaker = [*cell("none", 0.9, 0.7), *controls[3:], *entry]
    assert conclusions(weaker, published=published) == (
        "Nothing is ranked, because the controls do not match their published figures: "
        "auc of none is 0.700, not 0.800."
    )


def test_a_defense_keeps_its_style_whichever_others_a_plot_has():
    names = [f"defense {number}" for number in range(20)]
    with plots.one_style_each(names):
        styles = list(map(plots.style_of, names))
        assert plots.style_of(names[7]) == styles[7]
    assert len(set(styles)) == len(names)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("options", ["", "[twocolumn]"])
def test_the_latex_compiles_with_no_package_whatever_the_names(tmp_path, options):
    odd = r"[x] a_b.py:My&Co(p=50%, \input{no} $^~#) é 防御"
    records = [
        *USUAL,
        *cell(odd, 0.9, 0.5),
        *inverted(odd, "gamin", likeness=0.7, m_global=0.1, fidelity=0.7),
    ]
    long = "pate(teachers={}, aggregator=gnmax, epsilon=8, accounting=data-independent, steps=1000)"
    records += [
        r
        for n in range(18)
        for a in ("lira", "loss")
        for r in cell(long.format(n)[: 9 + 30 * (n % 4)] + str(n), 0.9, 0.5, a)
    ]
    table = views.files(found := results(records), Scorecard.of(found))["scorecard.tex"]
    paper = rf"\documentclass{options}{{article}}\begin{{document}}Text.{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper, "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert (done.returncode, re.findall("Overfull|too large", done.stdout)) == (0, []), done.stdout[-2000:]
