"""A server's answers are stored as they come, and served again only while it holds the same model."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from leakgrid import InputError
from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.target import Given
from tests.audited import audit, digit_rows, true_auc
from tests.models import test_remote
from tests.models.test_remote import AUC, ROWS, server  # noqa: F401

pytestmark = pytest.mark.usefixtures("unreported")


@pytest.fixture
def ask(tmp_path, server):  # noqa: F811
    """Audits the server, and gives the loss attack's AUC and the rows that were sent."""

    def run(rows=ROWS, **options):
        server.requests.clear()
        found = audit(tmp_path, server.url, *rows, attacks="loss", retries=0, **options)
        return found.auc.iloc[0], sum(request.rows for request in server.requests)

    run.server = server
    return run


def test_an_interrupted_audit_pays_only_for_the_rest_and_for_a_small_check(ask):
    ask.server.cues = [None, None, (503, "down")]
    with pytest.raises(InputError, match="503"):
        ask(concurrency=1)
    assert ask() == (AUC, 206 - 128 + 16)
    assert ask(batch_size=7, seed=5, defenses="rounding") == (AUC, 16)


def test_another_model_behind_the_same_address_is_asked_afresh(ask, monkeypatch):
    ask()
    other = LogisticRegression(C=29, max_iter=300).fit(*ROWS[0])
    monkeypatch.setattr(test_remote, "MODEL", other)
    assert ask() == (pytest.approx(true_auc(other, *ROWS), abs=1e-3), 206)
    assert ask()[1] == 16


def test_labels_need_a_larger_check(ask):
    rows = digit_rows(400)
    ask.server.wrap = lambda scores: np.argmax(scores, 1).tolist()
    assert [ask(rows)[1], ask(rows)[1]] == [800, 300]
    ask.server.wrap = lambda scores: np.where(np.max(scores, 1) < 0.6, 0, np.argmax(scores, 1)).tolist()
    assert ask(rows)[1] == 800


def test_a_damaged_batch_is_asked_for_again(ask, tmp_path):
    ask(batch_size=103)
    path = next(tmp_path.glob("out/store/answers-*/*.npz"))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert ask() == (AUC, 103 + 16)


def test_without_reuse_every_answer_is_the_live_servers_and_replaces_the_stored_ones(ask, tmp_path):
    ask(batch_size=50)
    ask.server.requests.clear()
    given = Given(source=ask.server.url, members=ROWS[0], non_members=ROWS[1], batch_size=206)
    with LoadedModel(given, 0, tmp_path / "out/store", "cpu", reuse_answers=False) as loaded:
        assert len(loaded.data.predictions) == sum(request.rows for request in ask.server.requests) == 206
    assert len(list(tmp_path.glob("out/store/answers-*/*.npz"))) == 1
