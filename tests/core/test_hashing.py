import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from leakgrid.gate.duplicates import overlap
from leakgrid.models.answer_cache import row_keys
from leakgrid.utils.hashing import quick_hashes, row_hashes


def test_hashes_that_deal_splits_or_key_stored_answers_keep_their_released_values():
    dealt = row_hashes(torch.arange(6.0).view(3, 2), 1, "x")
    assert dealt.tolist() == [67973835051652962, 287844221440480, 1838508288486295]
    assert row_keys(np.arange(3))[:2].tolist() == [9053364613437188792, 10633914566789950717]
    assert row_keys(np.array(["a", "b"])).tolist() == [8831459890079910668, 18031629572153151345]


@pytest.mark.parametrize("kind", [np.uint8, np.float16, np.float32, np.float64])
def test_quick_hashes_are_equal_for_equal_rows_alone(kind):
    rows = np.random.default_rng(0).integers(0, 2, (500, 2, 3)).astype(kind)
    codes = pd.factorize(np.array([row.tobytes().hex() for row in rows]))[0]
    assert pd.factorize(quick_hashes(np.asfortranarray(rows)))[0].tolist() == codes.tolist()
    assert len(quick_hashes(rows[:0])) == 0


@pytest.mark.parametrize("form", [sparse.csr_matrix, np.asarray])
def test_wide_rows_on_both_sides_are_found(form):
    rows = (np.random.default_rng(0).random((600, 2100)) < 0.005).astype(float)
    labels, members = np.zeros(600, int), np.arange(600) < 300
    assert overlap(form(rows), labels, members) is None
    rows[450:] = rows[:150]
    assert str(overlap(form(rows), labels, members)).startswith("50% of the non-members")
