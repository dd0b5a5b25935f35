from pathlib import Path

from leakgrid.data.documents import Banking77, DocumentFile, texts_of
from tests.checkpoints import texts


def test_banking77_is_whole_and_its_first_rows_are_a_fair_sample(data_dir):
    data = Banking77().load(data_dir)
    assert (len(data.private), len(data.evaluation) + len(data.public), len(data.classes)) == (
        10_003,
        3080,
        77,
    )
    labelled = dict(zip(texts_of(data.private), data.private.labels.tolist(), strict=True))
    assert data.classes[labelled["I am still waiting on my card?"]] == "card_arrival"
    assert len(Banking77(private_rows=1000).load(data_dir).private.labels.unique()) == 77


def test_one_long_text_moves_no_other_between_the_splits(tmp_path):
    def private(rows):
        rows.to_csv(path := tmp_path / "rows.csv", index=False)
        return set(texts_of(DocumentFile(path=path).load(Path()).private))

    rows = texts(200)
    longer = rows.assign(text=["é" * 5000, *rows.text[1:]])
    assert private(rows) ^ private(longer) <= {rows.text[0], "é" * 2048}
