"""Downloads, against a server on 127.0.0.1 that serves the real files, or fails to."""

import gzip
import hashlib
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from leakgrid import InputError
from leakgrid.data.download import fetch
from leakgrid.data.labelled import SHIPPED
from leakgrid.data.mnist import FashionMnist, Mnist

LABELS = "t10k-labels-idx1-ubyte.gz"
BOOK = (SHIPPED / "opticks.txt").read_bytes()
CHECKSUM = hashlib.sha256(BOOK).hexdigest()
DEBIAN_DATA = Path("/usr/share/datasets")


@pytest.fixture
def served():
    return {"book.gz": gzip.compress(BOOK, 1)}


@pytest.fixture
def server(served, monkeypatch):
    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            _, fault, name = self.path.split("/")
            if fault == "forbidden":
                return self.send_error(403)
            whole = served[name]
            body = whole[: len(whole) // 2] if fault in ("dropped", "short") else whole
            body = {"other": gzip.compress(b"other"), "page": b"<html>Sign in</html>"}.get(fault, body)
            self.send_response(200)
            self.send_header("Content-Length", str(len(whole if fault == "dropped" else body)))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{mock.server_port}"
        mock.shutdown()


def bad_mirrors(server):
    return [f"{server}/{fault}" for fault in ("forbidden", "dropped", "short", "other", "page")]


def test_the_next_mirror_is_tried(server, tmp_path):
    path = fetch(tmp_path / "book.gz", [*bad_mirrors(server), f"{server}/good"], CHECKSUM)
    assert list(tmp_path.iterdir()) == [path]
    assert gzip.decompress(path.read_bytes()) == BOOK


def test_when_all_fail_the_folder_stays_clean_and_the_error_says_what_to_do(server, tmp_path):
    with pytest.raises(InputError, match=r"403.*wrong checksum.*by hand") as raised:
        fetch(tmp_path / "book.gz", bad_mirrors(server), CHECKSUM)
    assert str(tmp_path) in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_a_silent_mirror_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.downloaders.DEFAULT_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="Timeout"):
        fetch(tmp_path / "book.gz", [f"http://127.0.0.1:{silent.getsockname()[1]}"], CHECKSUM)


def test_mnist_is_downloaded_once_into_its_fixed_splits(server, served, data_dir, tmp_path):
    served.update({path.name: path.read_bytes() for path in data_dir.glob("mnist/*.gz")})
    data = Mnist(mirrors=(f"{server}/good",)).load(tmp_path)
    assert (len(data.private), len(data.evaluation) + len(data.public)) == (60_000, 10_000)
    assert abs(len(data.evaluation) - len(data.public)) <= 10

    # As a browser and an archiver leave it.
    packed = tmp_path / "mnist" / LABELS
    packed.with_name("t10k-labels.idx1-ubyte").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    assert Mnist(mirrors=(f"{server}/forbidden",)).load(tmp_path).digest == data.digest


def test_a_damaged_file_is_named_and_kept(data_dir, tmp_path):
    shutil.copytree(data_dir / "mnist", tmp_path / "mnist", copy_function=shutil.copyfile)
    damaged = tmp_path / "mnist" / "train-images-idx3-ubyte.gz"
    damaged.write_bytes(damaged.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte\.gz is damaged"):
        Mnist(mirrors=()).load(tmp_path)
    assert damaged.exists()


@pytest.mark.skipif(not (DEBIAN_DATA / "fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_has_the_checksums_that_downloads_are_held_to(monkeypatch):
    monkeypatch.setattr("leakgrid.data.mnist.log.warning", lambda *message: pytest.fail(str(message)))
    assert FashionMnist(mirrors=()).load(DEBIAN_DATA).private.labels.bincount().tolist() == [6000] * 10
