import json
from dataclasses import asdict

import numpy as np
import pytest

from leakgrid.core.notice import PLAIN, Notice, joined
from leakgrid.plugin import Guarantee


def test_a_notice_is_stored_whole_and_reads_the_same():
    fields = {"rows": np.int64(1200), "fit": np.float32(0.25), "gap": -np.inf, "name": "{rows}"}
    notice = Notice("odd", "{rows:,} rows of {name} fit by {fit:.2f}, not {gap:.2f}", **fields)
    stored = Notice.of(json.loads(json.dumps(asdict(notice), allow_nan=False)))
    assert (stored, str(stored)) == (notice, "1,200 rows of {rows} fit by 0.25, not -inf")


@pytest.mark.parametrize(
    "wording", ["{n.real}", "{n[0]}", "{n:>999999999999}", "{n!r}", "{other:.2f}", "{", "{}"]
)
def test_a_stored_wording_can_only_show_its_fields(wording):
    assert str(Notice.of({"kind": "odd", "wording": wording, "fields": {"n": 1}})) == wording


@pytest.mark.parametrize("copied", [False, True])
def test_a_plug_ins_caveat_is_plain_text(copied):
    claim = Guarantee(epsilon=1, delta=1e-5, accountant="mine", caveat=None if copied else "{my} words")
    claim = claim.model_copy(update={"caveat": "{my} words"}) if copied else claim
    caveats = claim.with_caveats(None, Notice("more", "and more")).caveat
    assert [caveat.kind for caveat in caveats] == [PLAIN, "more"]
    assert joined(caveats, ", ") == "{my} words, and more"


def test_a_format_that_cannot_be_shown_is_refused_where_it_is_written():
    assert str(Notice("kind", "{n:g} of {m:,}", n=0.5, m=1000)) == "0.5 of 1,000"
    with pytest.raises(ValueError, match="format of"):
        Notice("kind", "{n:>9}", n=1)
