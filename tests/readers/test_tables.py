"""Any text gives a table with all its rows, or an InputError."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from leakgrid import InputError
from leakgrid.models.options import PredictionOptions
from leakgrid.models.outputs.predictions_file import read_predictions
from leakgrid.readers.examples import ReadOptions, read_examples

TABLE = pd.DataFrame({"size": [1.5, 2.5, 3.5], "note": ["a b", "c, d", "e"], "label": ["x", "y", "x"]})
seeded = settings(max_examples=80, derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def save(text):
        path.write_bytes(text.encode())
        return path

    return save


def as_r_writes(separator):
    return TABLE.rename(index=str).to_csv(sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


@pytest.mark.parametrize(
    "text",
    [
        as_r_writes(" "),
        as_r_writes(","),
        TABLE.to_csv(sep="\t", index_label=False),
        TABLE.to_csv(sep=" ", index=False),
        TABLE.set_axis(pd.MultiIndex.from_product([["a"], [1, 2, 3]])).to_csv(),
        TABLE.set_axis(
            pd.MultiIndex.from_arrays([["in", "in", "label"], ["size", "note", ""]]), axis=1
        ).to_csv(),
    ],
    ids=["write.table", "with commas", "unquoted", "spaces", "two levels of rows", "two of columns"],
)
def test_a_table_as_tools_save_it(saved, text):
    found = read_examples(saved(text), "", ReadOptions())
    assert found.inputs.assign(label=found.labels).to_dict("list") == TABLE.to_dict("list")


def test_a_cell_may_be_long_and_have_lines(saved):
    table = TABLE.assign(note=["word " * 30_000 + "end", "Hello, you\nand, bye", "a\n\nb"])
    assert list(read_examples(saved(table.to_csv()), "", ReadOptions()).inputs.note) == list(table.note)


def test_a_first_row_with_many_gaps_is_no_title(saved):
    text = "1,,,,a\n" + "1,2,3,4,b\n" * 3
    assert list(read_examples(saved(text), "", ReadOptions(columns=[*"pqrs", "label"])).labels) == list(
        "abbb"
    )


@seeded
@given(
    st.permutations(["size", "note", "more", "label"]),
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 3), st.booleans()), max_size=3),
)
def test_stray_quotes_lose_no_row(saved, header, quotes):
    rows = [[{"size": str(n), "label": "xy"[n % 2]}.get(name, "word") for name in header] for n in range(8)]
    for row, column, opens in quotes:
        rows[row][column] = '"' + rows[row][column] if opens else rows[row][column] + '"'
    path = saved(text := "\n".join(map(",".join, [header, *rows])))
    try:
        found = len(read_examples(path, "", ReadOptions()))
    except InputError:
        found = None
    # Only a quote that opens a cell is a reason to refuse, unless one spoils a number.
    opens = any(cell.startswith('"') for row in rows for cell in row)
    spoilt = any('"' in row[header.index("size")] for row in rows)
    assert found == 8 or (found is None and (opens or spoilt)), text


WORDS = st.text('ab é,;"\n|0', max_size=6).map(lambda text: f"q{text}q")


@seeded
@given(
    st.lists(
        st.tuples(st.integers(-99, 99), WORDS, st.sampled_from(["01", "NA", "x y"])), min_size=1, max_size=6
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_is_read_with_the_cells_that_were_written(saved, rows, separator, quoting):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows([TABLE.columns, *rows])
    path = saved(text.getvalue())
    if {label for *_, label in rows} == {"01", "NA"}:  # Among numbers, NA is a gap.
        with pytest.raises(InputError, match="has no label"):
            read_examples(path, "", ReadOptions())
    else:
        found = read_examples(path, "", ReadOptions())
        assert list(found.inputs.assign(label=found.labels).itertuples(False, None)) == rows


SOUND = [["1", "a", "2.5", "-1"], ["0", "b", "-3", "1.5"]]
PIECES = [
    "member",
    "label",
    "a",
    "b",
    "1",
    "0",
    "0.5",
    "1,5",
    "007",
    "NA",
    "1e999",
    "9" * 30,
    "True",
    "",
    " ",
    '"',
    "\0",
]


@seeded
@given(
    st.sampled_from(["", "member,label,a,b\n", "label;x\n", "member label 0 1\n", ",label,a,a\n"]),
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5), max_size=4),
    st.sampled_from(",; "),
)
@example("member,label,a,b\n", SOUND, ",")
def test_any_text_gives_rows_or_an_input_error(saved, header, rows, separator):
    path = saved(text := header + "\n".join(map(separator.join, rows)))
    for read in (
        lambda: read_examples(path, "", ReadOptions()),
        lambda: read_predictions(path, PredictionOptions(outputs="logits")),
    ):
        try:
            found = len(read())
        except InputError:
            assert rows != SOUND
        else:
            assert 0 < found <= text.count("\n")


def test_a_wide_empty_row_under_the_header_is_skipped(saved):
    assert list(read_examples(saved("label;x\n;;;\na;1\nb;2\n"), "", ReadOptions()).labels) == ["a", "b"]
