import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from leakgrid import InputError
from leakgrid.data import cifar
from leakgrid.data.cifar import ARCHIVE, FILES, FOLDER, Cifar10


@pytest.fixture
def folder(tmp_path):
    """Twenty pictures to a file. Each has its number in its first red value, and 255 in its last blue one."""
    (batches := tmp_path / "cifar-10" / FOLDER).mkdir(parents=True)
    for place, name in enumerate(FILES):
        records = np.zeros((20, 3073), np.uint8)
        records[:, 0], records[:, 1], records[:, -1] = np.arange(20) % 10, np.arange(20) + 20 * place, 255
        records.tofile(batches / name)
    return batches


def test_the_archive_and_its_folder_give_the_same_pictures_as_bytes(folder, tmp_path):
    data = Cifar10().load(tmp_path)
    assert (len(data.private), len(data.evaluation), len(data.public), data.shape) == (
        100,
        10,
        10,
        (3, 32, 32),
    )
    assert data.private.pixels.dtype == torch.uint8
    assert data.private[7:8].inputs[0, [0, 2], [0, 31], [0, 31]].tolist() == pytest.approx([7 / 127.5 - 1, 1])
    with tarfile.open(folder.with_name(ARCHIVE), "w:gz") as archive:
        archive.add(folder, FOLDER)
    folder.rename(tmp_path / "gone")
    assert Cifar10().load(tmp_path).digest == data.digest


@pytest.mark.parametrize("content", [b"cut short", b"\x63" * 3073, b""])
def test_a_damaged_file_is_named(content, folder, tmp_path):
    (folder / FILES[-1]).write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        Cifar10().load(tmp_path)


def test_the_real_pictures_have_the_checksum_and_their_known_colours(data_dir, tmp_path):
    if not (sheets := data_dir / "cifar-10-packed").is_dir():
        pytest.skip("needs CIFAR-10 as sheets of 100 by 100 pictures")
    (batches := tmp_path / "cifar-10" / FOLDER).mkdir(parents=True)
    for place, labels in enumerate(np.load(sheets / "labels.npy").reshape(len(FILES), -1)):
        rows = np.split(np.asarray(Image.open(sheets / f"sheet-{place}.webp")), 100)
        pictures = np.concatenate([np.split(row, 100, axis=1) for row in rows])
        np.column_stack([labels, np.moveaxis(pictures, 3, 1).reshape(len(labels), -1)]).tofile(
            batches / FILES[place]
        )
    assert cifar._digest(cifar._files(batches)) == cifar.CHECKSUM
    means = Cifar10().load(tmp_path).private.pixels.numpy().mean((0, 2, 3)) / 255
    assert means.tolist() == pytest.approx([0.4914, 0.4822, 0.4465], abs=1e-4)
