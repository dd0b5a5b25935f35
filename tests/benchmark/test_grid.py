import pytest

from leakgrid import InputError
from leakgrid.benchmark.grid import SUITES, read_grid
from tests.harness import SMALL, small_grid

GRID = """seeds = [0, 1]

[[targets]]
model = ["soft", "mlp1"]
data = "mnist-sample"

[[defenses]]
name = "none"

[[defenses]]
name = "dp-sgd"
epsilon = [1, 2.9]
then = [{ name = "rounding", decimals = 1 }]

[[attacks]]
name = "gamin-shared"
queries = 128_000
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "grid.toml").write_bytes(text.encode(encoding))
    return read_grid(tmp_path / "grid.toml")


def test_lists_sweep_their_settings(tmp_path):
    cells = read(tmp_path, GRID).cells
    assert len(cells) == 12
    assert [cell.names[1] for cell in cells[:6:2]] == [
        "none",
        "dp-sgd(epsilon=1) + rounding(decimals=1)",
        "dp-sgd(epsilon=2.9) + rounding(decimals=1)",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + GRID,
        GRID.replace("\n", "\r\n"),
        GRID.replace("soft", "Soft").replace("mlp1", "MLP 1").replace("dp-sgd", "DP-SGD"),
        GRID.replace("dp-sgd", "dp_sgd").replace("epsilon", "Epsilon").replace("[[targets]]", "[[Targets]]"),
        GRID.replace("128_000", "1.28e5").replace("[1, 2.9]", '[1.0, "2.9"]'),
        GRID.replace("[[targets]]", "[targets]"),
        GRID.replace("[0, 1]", "[0, 1, 0]"),
    ],
)
def test_other_spellings_give_the_same_cells(text, tmp_path):
    assert read(tmp_path, text).cells == read(tmp_path, GRID).cells


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("epsilon = 2,9", "write numbers as in"),
        ("scale = True", "in lower case"),
        ("name = \u201closs\u201d", "straight quotes"),
        ('path = "C:\\Users\\t.csv"', "single quotes"),
        ("model = soft", "put text in quotes"),
    ],
)
def test_a_line_that_is_not_toml_is_shown_with_its_fault(line, advice, tmp_path):
    with pytest.raises(InputError, match=advice) as refusal:
        read(tmp_path, f"{GRID}{line}\n")
    assert line in str(refusal.value)


def test_a_part_takes_from_the_top_the_axes_that_it_lacks():
    cells = read_grid(small_grid(seeds=[3], parts=[{"defenses": "rounding"}, {"seeds": [4, 5]}])).cells
    assert [(c.names[1], c.seed) for c in cells] == [
        ("rounding(decimals=2)", 3),
        ("none", 4),
        ("none", 5),
    ]


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("epsilon", "epsilom", ["defenses, entry 2", "'epsilom'", "nearest: epsilon"]),
        ('"soft"', '"sofft"', ["'sofft'", "nearest: soft"]),
        ("mnist-sample", "mnist-sampel", ["data", "mnist-sample"]),
        ("model =", "modle =", ["'model'", "modle"]),
        ("seeds", "seed", ["nearest: seeds"]),
        ("[1, 2.9]", "-1", ["epsilon", "-1"]),
        ("[1, 2.9]", "nan", ["epsilon", "nan"]),
        ("[1, 2.9]", "true", ["epsilon"]),
        ("[1, 2.9]", "[]", ["epsilon", "empty"]),
        ("128_000", "0", ["queries"]),
        ("128_000", "3", ["queries", "at least"]),
        ("128_000", "128,000", ["line 17"]),
        ("[0, 1]", "[0.5]", ["seed", "0.5"]),
        ('"rounding", decimals = 1', '"untrained"', ["must come first"]),
        ("seeds = [0, 1]", "max = { acu = 0.6 }", ["max", "nearest: auc"]),
        ("seeds = [0, 1]", "max = 0.6", ["max", "table"]),
        ("seeds = [0, 1]", "parts = 3", ["3"]),
        (GRID, "", ["empty"]),
        (GRID, "seeds = [0]", ["targets", "attacks"]),
    ],
)
def test_bad_input_exits_2_before_any_work(old, new, named, dry_run, tmp_path, cli):
    (tmp_path / "grid.toml").write_text(GRID.replace(old, new))
    status, printed = cli("run", tmp_path / "grid.toml", "--out", tmp_path / "out", *dry_run)
    assert status == 2
    assert [word for word in named if word not in printed] == []
    assert not (tmp_path / "out").exists()


def test_every_fault_is_listed_at_once(tmp_path):
    with pytest.raises(InputError, match=r"(?s)sofft.*epsilon.*queries"):
        read(tmp_path, GRID.replace("soft", "sofft").replace("2.9", "-1").replace("128_000", "0"))


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(tmp_path, GRID, "utf-16")


def test_a_sweep_too_large_is_refused_before_it_is_built():
    huge = {key: list(range(1, 1001)) for key in ("epochs", "batch_size", "learning_rate")}
    with pytest.raises(InputError, match="limit"):
        read_grid(small_grid(targets=[SMALL | huge]))


@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_reads_and_has_the_control(suite):
    grid = read_grid(suite)
    assert grid.description
    assert "untrained" in {cell.names[1] for cell in grid.cells}
