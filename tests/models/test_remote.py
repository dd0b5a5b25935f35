"""Against a server of our own that misbehaves on cue."""

import json
import threading
import time
from base64 import b64encode
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from leakgrid import InputError
from leakgrid.models.adapters import http as endpoint
from tests.audited import audit, digit_rows, loss_auc, true_auc
from tests.models.asked import read

ROWS = digit_rows(103)
MODEL = LogisticRegression(C=30, max_iter=300).fit(*ROWS[0])
AUC = pytest.approx(true_auc(MODEL, *ROWS), abs=1e-3)
METADATA = {
    "inputs": [{"name": "pixels", "datatype": "FP32", "shape": [-1, 8, 8]}],
    "outputs": [{"name": "y"}],
}
quiet = pytest.mark.usefixtures("unreported")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, METADATA)

    def offer(self, wanted, scores):
        """As a server that gives only its first output unless it is asked."""
        answers = {"predict": scores.argmax(1), "predict_proba": scores, "decision_function": np.log(scores)}
        names = [output["name"] for output in wanted or METADATA["outputs"][:1]]
        if not self.server.offers(names):
            return self.reply(400, "no such outputs")
        given = [{"name": n, "shape": answers[n].shape, "data": answers[n].ravel().tolist()} for n in names]
        self.reply(200, {"outputs": given})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tensor = body.get("inputs", [{}])[0]
        cells = body.get("instances") or tensor["data"]
        named = isinstance(cells[0], dict)
        rows = np.reshape([list(row.values()) for row in cells] if named else cells, (-1, 64))
        server.requests.append(
            SimpleNamespace(rows=len(rows), path=self.path, headers=self.headers, tensor=tensor, named=named)
        )
        scores = MODEL.predict_proba(rows)
        if server.cues and (cue := server.cues.pop(0)):
            if cue == "drip":
                return self.drip()
            return server.closing.wait() if cue == "hang" else self.reply(*cue)
        if hasattr(server, "offers"):
            return self.offer(body.get("outputs"), scores)
        output = {"name": "y", "datatype": "FP64", "shape": scores.shape, "data": scores.ravel().tolist()}
        self.reply(200, {"outputs": [output]} if tensor else {"predictions": server.wrap(scores.tolist())})

    def drip(self):
        self.reply(200, "")
        with suppress(OSError):
            while not self.server.closing.wait(0.02):
                self.wfile.write(b" ")

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Each of its `cues` takes the place of one answer. The client's `waits` are noted, and not slept."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.cues, server.waits, server.closing = [], [], [], threading.Event()
        server.url, server.wrap = f"http://127.0.0.1:{server.server_port}", lambda scores: scores
        monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=server.waits.append))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv(endpoint.TOKEN, raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@quiet
@pytest.mark.parametrize("path", ["/v2/models/m/infer", "/gateway/v2/models/m/versions/3/"])
def test_open_inference_sends_what_the_metadata_declares(tmp_path, server, path):
    assert loss_auc(tmp_path, server.url + path, *ROWS) == AUC
    assert sorted(request.rows for request in server.requests) == [14, 64, 64, 64]
    first = server.requests[0]
    assert first.path == path.removesuffix("infer") + "infer"
    assert [first.tensor[key] for key in ("name", "datatype", "shape")] == ["pixels", "FP32", [64, 8, 8]]


@quiet
@pytest.mark.parametrize(
    "wrap",
    [lambda row: row, lambda row: {"class": 1, "probabilities": row}, lambda row: dict(enumerate(row))],
    ids=["lists", "named outputs", "by class"],
)
def test_predictions_may_be_lists_or_objects(tmp_path, server, wrap):
    server.wrap = lambda scores: list(map(wrap, scores))
    assert loss_auc(tmp_path, server.url + "/v1/models/m:predict", *ROWS) == AUC


@quiet
@pytest.mark.parametrize("status", [400, 500])
def test_a_table_that_is_refused_as_lists_is_sent_by_column_name(tmp_path, server, status):
    server.cues = [(status, "columns are missing")]
    tables = [pd.DataFrame(inputs).assign(label=labels) for inputs, labels in ROWS]
    assert loss_auc(tmp_path, server.url, *tables, retries=0) == AUC
    assert [request.named for request in server.requests] == [False] + [True] * 4


@quiet
def test_requests_go_several_at_a_time(tmp_path, server):
    together = threading.Barrier(3, timeout=20)
    server.wrap = lambda scores: (len(server.requests) > 1 and together.wait(), scores)[1]
    assert audit(tmp_path, server.url, *ROWS, references=0, concurrency=3).loc["loss"].auc == AUC


@quiet
def test_retries_back_off_respect_retry_after_and_are_counted(tmp_path, server):
    date = {"Retry-After": formatdate(time.time() + 100, usegmt=True)}
    server.cues = [
        None,
        (503, ""),
        (500, "", {"Retry-After": "soon"}),
        (429, "", {"Retry-After": "7"}),
        (503, "", date),
    ]
    found = audit(tmp_path, server.url, *ROWS, references=0, concurrency=1).loc["loss"]
    assert found.auc == AUC
    assert server.waits[:3] == [0.5, 1, 7]
    assert 8 < server.waits[3] <= 100
    assert found.queries == sum(request.rows for request in server.requests) == 206 + 4 * 64


@quiet
@pytest.mark.parametrize("cues", [[], [None, (503, "")]])
def test_the_budget_is_hard_and_the_record_agrees_with_the_server(tmp_path, server, cues):
    server.cues = list(cues)
    found = audit(tmp_path, server.url, *ROWS, budget=100, batch_size=64, max={"auc": 0.99})
    assert found.queries["loss"] == sum(request.rows for request in server.requests) == 100
    assert found.attrs["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("cues", "message", "requests"),
    [
        ([(503, "busy")] * 9, "503: 'busy', on try 3 of 3", 3),
        (["hang"] * 9, "no answer within 0.2 s", 3),
        ([(200, {"predictions": [[]] * 64})], "must give 64 rows of scores", 1),
        ([(200, {"predictions": [{}] * 64})], "gives no scores", 1),
        ([(429, "", {"Retry-After": "3600"})], "wait of 3,600 s", 1),
        ([(401, "")], "Put a token in LEAKGRID_TOKEN", 1),
        ([(400, {"error": "wrong shape"})], "400.*wrong shape", 1),
        ([(307, "", {"Location": "/elsewhere"})], "Redirects are not followed", 1),
        ([(200, "<html>")], "did not answer in JSON", 1),
        ([(200, {"result": 1})], "lacks 'predictions'; it holds 'result'", 1),
        ([(200, {"predictions": [[1.0]]})], "must give 64 rows", 1),
        ([(200, {"predictions": [[0.1] * 10] * 63 + [[1.0]]})], "irregular", 1),
        ([(200, {"predictions": [[None] * 10] * 64})], "a score is nan", 4),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_server_that_fails_is_named_and_never_reads_as_safe(tmp_path, server, cues, message, requests):
    server.cues = list(cues)
    with pytest.raises(InputError, match=message):
        audit(tmp_path, server.url, *ROWS, retries=2, timeout=0.2 if "hang" in cues else 30)
    assert len(server.waits) == (requests - 1 if requests == 3 else 0)
    assert "hang" in cues or len(server.requests) == requests


def test_a_reply_that_drips_times_out(tmp_path, server):
    server.cues = ["drip"]
    with pytest.raises(InputError, match=r"no answer within 0\.2 s"):
        audit(tmp_path, server.url, *ROWS, retries=0, timeout=0.2)


def test_a_closing_slash_is_sent(server):
    read(server.url + "/predict/", *ROWS)
    assert server.requests[0].path == "/predict/"


@pytest.mark.parametrize(
    ("listed", "offers"),
    [
        (["predict", "predict_proba"], bool),
        (["predict", "decision_function"], bool),
        (["predict", "decision_function", "predict_proba"], lambda names: len(names) == 1),
        (["predict"], bool),
    ],
)
def test_a_server_is_asked_for_its_most_telling_output(server, monkeypatch, listed, offers):
    monkeypatch.setitem(METADATA, "outputs", [{"name": name} for name in listed])
    server.offers = offers
    found = read(server.url + "/v2/models/m", *ROWS)
    np.testing.assert_allclose(found.probabilities[:103], MODEL.predict_proba(ROWS[0][0]), atol=1e-5)


def test_labels_do_not_stand_in_for_listed_scores_unless_the_user_says_so(server, monkeypatch):
    monkeypatch.setitem(METADATA, "outputs", [{"name": "predict"}, {"name": "predict_proba"}])
    server.offers = lambda names: names == ["predict"]
    with pytest.raises(InputError, match="lists the output 'predict_proba', but gave only 'predict'"):
        read(server.url + "/v2/models/m", *ROWS)
    assert read(server.url + "/v2/models/m", *ROWS, output_name="predict").kind == "labels"


def test_bfloat16_is_sent_under_its_own_name(server, monkeypatch):
    monkeypatch.setitem(METADATA["inputs"][0], "datatype", "BF16")
    found = read(server.url + "/v2/models/m", *ROWS)
    assert server.requests[0].tensor["datatype"] == "BF16"
    np.testing.assert_allclose(found.probabilities[:103], MODEL.predict_proba(ROWS[0][0]), atol=1e-5)


@pytest.mark.parametrize(
    "echo",
    [
        "key%2Bs3cret%2f",
        "key+s3cret/",
        "key+s3cret\\/",
        "bare-s3cret",
        "pass@s3cret",
        b64encode(b"me:pass@s3cret").decode(),
    ],
)
def test_a_secret_is_hidden_however_the_server_echoes_it(server, echo):
    server.cues = [(403, f"wrong: {echo}")]
    url = server.url.replace("//", "//me:pass%40s3cret@") + "/predict?key=key%2Bs3cret%2F&bare-s3cret"
    with pytest.raises(InputError, match=r"'wrong: \*+'"):
        read(url, *ROWS)


@pytest.mark.parametrize(
    "url", ["me:s3cret@127.0.0.1/predict", "127.0.0.1/predict?key=s3cret", "htp://me:s3cret@127.0.0.1"]
)
def test_a_url_with_no_scheme_shows_no_secret(tmp_path, url):
    with pytest.raises(InputError, match="begins with http") as refusal:
        audit(tmp_path, url, *ROWS)
    assert "s3cret" not in str(refusal.value)


def test_secrets_are_sent_and_never_shown(tmp_path, server, monkeypatch, cli):
    monkeypatch.setenv(endpoint.TOKEN, "s3cret-token\n")
    for side, (inputs, labels) in zip("ab", ROWS, strict=True):
        np.savez(tmp_path / side, x=inputs, y=labels)
    url = server.url.replace("//", "//me:s3cret-word@") + "/predict?key=s3cret-key"
    command = "audit", url, "--members", tmp_path / "a.npz", "--non-members", tmp_path / "b.npz"
    status, printed = cli(*command, "--references", 0, "--out", tmp_path / "out")
    assert status == 0
    assert server.requests[0].headers["Authorization"] == "Bearer s3cret-token"
    assert server.requests[0].path == "/predict?key=s3cret-key"
    server.cues = [(403, "s3cret-token and s3cret-key are wrong")]
    status, refusal = cli(*command, "--out", tmp_path / "out")
    assert status == 2
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert b"s3cret" not in written + (printed + refusal).encode()
