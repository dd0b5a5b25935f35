from pathlib import Path

import pytest

from leakgrid.data import text as texts
from leakgrid.data.text import Opticks, PennTreebank, TextFile, text_of
from leakgrid.targets.trained.language_models import CharLstm
from leakgrid.utils.errors import InputError

TEXT = "".join(f"Line {number}, naïve.\n" for number in range(200))


def load(folder, content, **settings):
    (folder / "notes.txt").write_bytes(content)
    return TextFile(path=folder / "notes.txt", **settings).load(Path())


def test_the_splits_share_out_every_character_once(tmp_path):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 2000)))
    data = load(tmp_path, text.encode())
    splits = [text_of(rows) for rows in (data.private, data.evaluation, data.public)]
    assert list(map(len, splits)) == [1600, 200, 200]
    assert sorted("".join(splits)) == list(text)


@pytest.mark.parametrize("content", [TEXT.encode("utf-8-sig"), TEXT.replace("\n", "\r\n").encode()])
@pytest.mark.parametrize("characters", [None, 2000])
def test_a_bom_or_crlf_changes_nothing(tmp_path, content, characters):
    clean = load(tmp_path, TEXT.encode(), characters=characters)
    assert load(tmp_path, content, characters=characters).digest == clean.digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n" + b" " * 5000, "is empty"),
        (b"Too short.", "at least 1,000"),
        (TEXT.encode("latin-1"), "not UTF-8"),
        (b"a\0" * 2000, "not UTF-8"),
    ],
    ids=["empty", "blank", "short", "latin-1", "utf-16"],
)
def test_unusable_texts_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_a_text_past_the_limit_is_refused_unless_a_part_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "LONGEST", 2000)
    with pytest.raises(InputError, match="limit of 2,000"):
        load(tmp_path, TEXT.encode())
    assert len(load(tmp_path, TEXT.encode(), characters=1000).private) == 800


def test_the_alphabet_does_not_depend_on_the_private_text(tmp_path):
    target = CharLstm(data=Opticks())
    before, after = (target.prepare(load(tmp_path, (first + TEXT).encode())) for first in "AЖ")
    assert before.classes == after.classes
    assert "ï" in before.classes
    assert (before.private.labels != after.private.labels).sum() == 1


def test_opticks_ships_whole():
    data = Opticks().load(Path())
    assert len(data.private) + len(data.evaluation) + len(data.public) == 567_038


def test_penn_treebank_trains_on_its_training_file(data_dir):
    data = PennTreebank().load(data_dir)
    assert text_of(data.private) == (data_dir / "ptb" / "ptb.train.txt").read_text()
    assert text_of(data.evaluation) + text_of(data.public) == (data_dir / "ptb" / "ptb.test.txt").read_text()
