import io

import pytest
from PIL import Image

from leakgrid.core.notice import Notice
from leakgrid.core.record import Guarantee, Record
from leakgrid.data.mnist import Mnist
from leakgrid.defenses.pate import Pate, report
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports.blocks import Picture
from leakgrid.reports.plots import report_style
from leakgrid.reports.results import Results

CAVEAT = "data-dependent, not sanitised"


def cell(
    accuracies, spent=1.5, data=None, attack="mi-face", outputs=(), warning=None, answered=50, **settings
):
    """One record per seed, as a run would write them."""
    defense, data = Pate(**settings), data or Mnist(public_rows=9000)
    metrics = {"questions": defense.questions or 640, "answered": answered, "consensus": 0.8}
    return [
        Record(
            target=f"cnn2/{data.label}",
            defense=" + ".join([defense.label, *outputs]),
            attack=attack,
            seed=seed,
            game="membership" if attack == "loss" else "inversion",
            status="ok",
            warnings=[Notice.of(warning)] if warning else [],
            guarantee=Guarantee(epsilon=spent, delta=1e-5, accountant="pate-rdp", caveat=CAVEAT),
            metrics=metrics | {"accuracy": accuracy},
            details={"training": {"consensus": [0.25, 0.75], "classes": 10}},
            settings={
                "target": {"name": "cnn2"},
                "data": data.settings(),
                "training": defense.settings(),
                "outputs": [{"name": name} for name in outputs],
            },
        )
        for seed, accuracy in enumerate(accuracies)
    ]


def rival(name, accuracy, epsilon=None):
    (record,) = cell([accuracy])
    guarantee = epsilon and Guarantee(epsilon=epsilon, delta=1e-5, accountant="prv")
    settings = record.settings | {"training": {"name": name}}
    return [record.model_copy(update={"defense": name, "guarantee": guarantee, "settings": settings})]


@pytest.fixture
def blocks(tmp_path, monkeypatch):
    """The section's blocks by title, with each picture's figure in place of its pixels."""
    monkeypatch.setattr(Picture, "of", lambda title, note, figure: Picture(title, note, figure))

    def make(records):
        with report_style():
            return {
                block.title: block
                for block in report.section(Results(tmp_path, "", records, QUESTIONS)).blocks
            }

    return make


def column(table, title):
    return [row.cells[table.header.index(title)] for row in table.rows]


def test_there_is_no_section_without_a_finished_student(tmp_path):
    failed = [record.model_copy(update={"status": "failed"}) for record in cell([0.9])]
    assert report.section(Results(tmp_path, "", rival("none", 0.99) + failed, QUESTIONS)) is None


def test_the_pictures_are_drawn(tmp_path):
    with report_style():
        section = report.section(Results(tmp_path, "", cell([0.9]), QUESTIONS))
    sizes = [Image.open(io.BytesIO(block.png)).size for block in section.blocks if isinstance(block, Picture)]
    assert len(sizes) == 2
    assert min(min(sizes)) > 200


def test_a_model_has_one_row_whatever_attacks_and_filters_follow(blocks):
    records = cell([0.5], outputs=["rounding"]) + cell([0.9]) + cell([0.9], attack="gamin")
    table = blocks(records)["Questions and answers"]
    assert column(table, "Student accuracy") == ["90.00%"]
    assert column(table, "ε") == [f"1.50 ({CAVEAT})"]
    assert (column(table, "Asked"), column(table, "Answered")) == (["640"], ["50"])


def test_each_aggregator_shares_its_axes_with_dp_sgd(blocks):
    records = cell([0.9, 0.8], 2, aggregator="gnmax") + cell([0.7], 1, aggregator="gnmax", questions=9)
    records += cell([0.6], 3, aggregator="lnmax") + rival("dp-sgd", 0.95, 2.9)
    (axes,) = blocks(records)["Accuracy against ε"].png.axes
    curves = {line.get_label().split(":")[0]: line for line in axes.lines}
    assert {name: line.get_xydata().round(6).tolist() for name, line in curves.items()} == {
        "gnmax": [[1, 70], [2, 85]],
        "lnmax": [[3, 60]],
        "dp-sgd": [[2.9, 95]],
    }
    assert [line.get_fillstyle() for line in curves.values()] == ["none", "none", "full"]


def test_a_student_without_answers_is_neither_ranked_nor_drawn_nor_compared(blocks):
    found = blocks(cell([0.1, 0.1], 0.1, answered=0, warning="no question was answered"))
    assert column(found["Questions and answers"], "Student accuracy") == [
        "Not ranked: no question was answered"
    ]
    assert set(found) == {"Questions and answers", "Teachers' consensus"}


def test_a_seed_beats_the_paper_only_with_more_accuracy_at_no_more_epsilon(blocks):
    records = cell([0.984, 0.985, 0.986], 1.9) + cell([0.99, 0.99, 0.99], 2.0, student="vat")
    assert column(blocks(records)["Beside the published figures"], "Seeds that win") == [
        "",
        "1 of 3",
        "0 of 3",
    ]


def test_any_aggregator_held_to_a_papers_epsilon_is_set_beside_it(blocks):
    records = cell([0.99], 1.97, aggregator="gnmax", epsilon=1.97) + cell([0.99], aggregator="gnmax")
    assert column(blocks(records)["Beside the published figures"], "Seeds that win") == ["", "1 of 1"]


def test_a_model_of_half_the_rows_is_never_mixed_with_one_of_all(blocks):
    found = blocks(cell([0.9], attack="loss") + cell([0.99]))
    assert column(found["Questions and answers"], "Student accuracy") == ["90.00%", "99.00%"]
    assert column(found["Beside the published figures"], "Student accuracy") == ["98.5%", "99.00%"]
    assert len(found["Accuracy against ε"].png.axes) == 2


@pytest.mark.parametrize("data", [Mnist(), Mnist(public_rows=9000, private_rows=500)])
def test_another_split_is_not_set_beside_the_paper(blocks, data):
    assert "Beside the published figures" not in blocks(cell([0.99], data=data))


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [
        ([0.90, 0.91, 0.90], "Holds"),
        ([0.70, 0.71, 0.70], "Does not hold"),
        ([0.90, 0.70, 0.85], "Inconclusive"),
        ([0.99], "Inconclusive"),
    ],
)
def test_a_claim_is_decided_only_by_a_clear_paired_gain(blocks, accuracies, verdict):
    records = cell(accuracies, student="vat", questions=100) + cell(
        [0.8] * 3, student="supervised", questions=100
    )
    assert column(blocks(records)["The claims of Scalable PATE"], "Verdict") == [verdict]


def test_cells_that_differ_in_something_else_test_no_claim(blocks):
    records = cell([0.9] * 3) + cell([0.8] * 3, aggregator="gnmax")  # held to no common epsilon
    records += cell([0.9] * 3, student="vat", questions=500) + cell(
        [0.8] * 3, student="supervised", questions=100
    )
    assert "The claims of Scalable PATE" not in blocks(records)
