import pytest

import leakgrid
from leakgrid.data.location import CHECKSUM, Location, _digest


def test_location(data_dir):
    data = Location().load(data_dir)
    assert (data.kind, data.shape, len(data.classes), len(data.private)) == ("table", (446,), 30, 3006)
    assert len(data.evaluation) + len(data.public) == 2004
    assert _digest(data_dir / "location/dataset_location.tgz") == CHECKSUM


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "location").mkdir()
    (tmp_path / "location/dataset_location.tgz").write_text("<html>")
    with pytest.raises(leakgrid.InputError, match="is damaged"):
        Location().load(tmp_path)
