"""Texts as users save them, and `plant`, which writes them again."""

import json

import pandas as pd
import pytest

from leakgrid.language.canaries import Planted
from leakgrid.language.texts import Text
from leakgrid.readers.texts import read_texts
from leakgrid.utils.errors import InputError

TEXTS = ['He said, "no"; twice', " a space opens it", "two\nlines", "NA", "007", "naïve \u2028 café"]
CHAT = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ann."}]
ROWS = {
    "text": {"id": 1, "Text": "Some words."},
    "completion": {"prompt": "Who?", "completion": " Ann."},
    "chat": {"messages": CHAT},
    "sharegpt": {"conversations": [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Ann."}]},
    "split chat": {"prompt": CHAT[:1], "completion": CHAT[1:]},
}


@pytest.mark.parametrize("columns", [["text"], ["id", "TEXT"]])
def test_every_way_of_saving_gives_the_same_texts(tmp_path, columns):
    table = pd.DataFrame({"id": range(6), columns[-1]: TEXTS})[columns]
    lines = [json.dumps(row, ensure_ascii=False) for row in table.to_dict("records")]
    files = {
        "a.jsonl": "\ufeff" + "\r\n\r\n".join(lines),
        "a.json": table.to_json(orient="records", indent=1),
        "b.jsonl": table.to_json(orient="records"),
        "a.data": "\n".join(lines),
        "a.csv": table.to_csv(),
        "b.CSV": "An export\n\n" + table.to_csv(sep=";", index=False, quoting=1) + "\n\n",
        "a.tsv": table.to_csv(sep="\t"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())
    table.to_parquet(tmp_path / "a.parquet")
    for source in (*tmp_path.iterdir(), table, TEXTS):
        assert read_texts(source, None, "members").texts == list(map(Text, TEXTS)), source


def test_lines_and_chats(tmp_path):
    (tmp_path / "typed.csv").write_text('id, text\n1, "one, two"\n')
    assert read_texts(tmp_path / "typed.csv", None, "").texts == [Text("one, two")]
    (tmp_path / "a.txt").write_text("one, two\n\n{three}\n")
    assert read_texts(tmp_path / "a.txt", None, "").texts == [Text("one, two"), Text("{three}")]
    pd.DataFrame({"messages": [CHAT]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"messages": [json.dumps(CHAT)]}).to_csv(tmp_path / "a.csv")
    pd.DataFrame({"messages": [CHAT]}).to_csv(tmp_path / "b.csv")
    for source in (
        tmp_path / "a.parquet",
        tmp_path / "a.csv",
        tmp_path / "b.csv",
        [ROWS["sharegpt"]],
        [CHAT],
    ):
        assert read_texts(source, None, "").texts == [Text(messages=tuple(CHAT))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"", "is empty"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "row 2, is not valid JSON"),
        ("a.jsonl", b'{"body": "a"}', "no column 'text'.*'body'.*--text"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "a"}', "row 2: it lacks 'text'"),
        ("a.jsonl", b'{"text": 3}', "must be a string"),
        ("a.jsonl", b'{"text": "\\ud800 a"}', "surrogate"),
        ("a.jsonl", b'{"messages": [{"role": "user"}]}', "needs a `role`"),
        ("a.csv", b"id,text\n1,\n", "row 2: the text is empty"),
        ("a.csv", b"text\none, two\n", "row 2 has more cells"),
        ("a.csv", b'text\n"one\ntwo\n', "a quote is out of place"),
        ("a.txt", "é".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_file_gets_a_message(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / name, None, "")


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_plant_keeps_the_users_rows_and_their_form(cli, tmp_path, row):
    source, out = tmp_path / "texts.jsonl", tmp_path / "planted"
    source.write_text(f"{json.dumps(row)}\n" * 3)
    assert cli("plant", source, "--out", out)[0] == 0
    planted, content = Planted.read(out / "canaries.json"), (out / "train.jsonl").read_text()
    rows = list(map(json.loads, content.splitlines()))
    assert (rows.count(row), {tuple(each) for each in rows}) == (3, {tuple(row)})
    assert all(
        content.count(canary) == count for canary, count in (planted.secrets | planted.phrases).items()
    )
    assert read_texts(out / "train.jsonl", None, "").form == planted.form
    assert 70 < sum(planted.phrases.values()) < 130
    assert json.loads((out / "canaries.json").read_text())["tossed"] == planted.phrases


def test_plant_overwrites_nothing(cli, tmp_path):
    (source := tmp_path / "texts.txt").write_text("Some words.\n")
    assert cli("plant", source, "--out", tmp_path)[0] == cli("plant", source, "--out", tmp_path)[0] == 0
    kept = (tmp_path / "canaries.json").read_text()
    assert "exists, and differs" in cli("plant", source, "--out", tmp_path, "--seed", 1)[1]
    assert "would be overwritten" in cli("plant", tmp_path / "train.jsonl", "--out", tmp_path)[1]
    assert (tmp_path / "canaries.json").read_text() == kept
