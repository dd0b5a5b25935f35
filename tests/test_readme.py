"""The README's figures are those of results/. A study that is not a grid has its figures on a page."""

import re
import tomllib

import pandas as pd

import leakgrid
from tests.harness import ROOT

README = (ROOT / "README.md").read_text("utf-8")


def mean(suite, **starts):
    """The means over seeds of the one published cell whose labels start so."""
    found = pd.read_csv(ROOT / "results" / suite / "results.csv")
    for column, start in starts.items():
        found = found[found[column].str.match(re.escape(start) + r"($|[(/,)])")]
    assert found.seed.is_unique, (suite, starts)
    assert set(found.status) == {"ok"}
    return found.mean(numeric_only=True)


def table(page, heading):
    """The rows of the page's first table whose header starts so."""
    text = (ROOT / page).read_text("utf-8")
    found = next(part for part in text.split("\n\n") if part.startswith(f"| {heading}"))
    return [line.strip("| ").split(" | ") for line in found.splitlines()[2:]]


def inversion():
    cell = {"target": "cnn2/mnist", "attack": "probe(queries=32000)"}
    ours, control = (mean("inversion", defense=defense, **cell) for defense in ("none", "untrained"))
    return [
        f"{ours.recognised:.0%}",
        f"{ours.likeness:.2f}",
        f"{ours.queries:,.0f}",
        f"{control.likeness:z.2f}",
    ]


def gamin():
    cell = {"target": "mlp1", "defense": "none", "attack": "gamin"}
    ours, paper = (mean(suite, **cell) for suite in ("gamin-short", "gamin-literal"))
    each = f"{round(ours.queries / 10, -2):,.0f}", f"{paper.queries / 2:,.0f}"
    return [f"{ours.likeness:.2f}", each[0], f"{ours.copy_agreement:.0%}", f"{paper.likeness:.2f}", each[1]]


def exposure():
    cell = {"target": "char-lstm/opticks(characters=50000)"}
    plain, private = (mean("secret-sharer", defense=d, **cell) for d in ("none", "dp-sgd(epsilon=8"))
    return [f"{bits:.1f}" for bits in (plain.exposure, plain.exposure_ceiling, private.exposure)] + [
        f"{private.epsilon:.0f}"
    ]


def pate():
    ours = mean("pate-mnist", defense="pate")
    published = next(row for row in table("docs/pate.md", "Run") if "Published: Confident" in row[0])
    return [f"{ours.accuracy:.1%}", f"{ours.epsilon:.2f}", published[3], published[2].partition(",")[0]]


def dp_sgd():
    digits, clothes = table("docs/dp-sgd.md", "Data")[:2]
    return [digits[2], digits[4], clothes[4], digits[5], clothes[5]]


def membership():
    theirs, ours = table("docs/membership.md", "Tool")[:2]
    assert (theirs[:2], ours[:2]) == (["SACRO-ML", "16"], ["leakgrid", "16"])
    return [*ours[2:4], "1%", *theirs[2:4], f"{float(theirs[4]) / float(ours[4]):.1f}"]


def gate():
    rows = [row for row in table("docs/verdicts.md", "Ceiling | Models") if row[0] == "`auc`"]
    return [str(sum(int(row[place]) for row in rows)) for place in (3, 2, 5, 4)]


def standard(track):
    """By the README's names: DP-SGD's rows by their budget, and the others without their settings."""

    def name(defense):
        budget = re.match(r"dp-sgd\(epsilon=(\d+)", defense)
        if defense.startswith("dp-sgd"):
            return f"`dp-sgd`, ε {budget[1]}" if budget else "`dp-sgd`, little noise"
        return f"`{defense.partition('(')[0]}`" + ", ε 8" * defense.startswith("pate")

    def cell(row):
        leak = f"{row.exposure:.1f} bits" if track == "text" else f"{row.worst_tpr_at_1pct:.0%}"
        unranked = pd.notna(row.unranked) and row.defense != "untrained"
        return f"{row.accuracy:.1%}, {leak}" + " †" * unranked

    rows = pd.read_csv(ROOT / "results" / f"standard-{track}" / "scorecard.csv")
    return {name(row.defense): cell(row) for row in rows.itertuples()}


def test_the_readme_shows_the_standard_as_published():
    rows = table("README.md", "Defense")
    for place, track in enumerate(("mnist", "cifar", "table", "text"), 1):
        assert {row[0]: row[place] for row in rows if row[place] != "–"} == standard(track)  # noqa: RUF001


def test_every_figure_of_the_readme_has_its_source():
    shown = [
        re.findall(r"(?<![\w.])\d+(?:[.,]\d+)*%?", " ".join(row[1:]))
        for row in table("README.md", "Question")
    ]
    assert shown == [source() for source in (membership, exposure, inversion, gamin, dp_sgd, pate, gate)]


def test_the_readme_links_every_page():
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name}" not in README] == []


def test_the_release_has_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["version"] == leakgrid.__version__
    assert f"\nversion: {leakgrid.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
