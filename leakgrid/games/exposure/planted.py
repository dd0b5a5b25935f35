"""Canaries that a user planted and trained on: how the given model is asked about them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from leakgrid.core.planted import Planted
from leakgrid.core.secret_format import SecretFormat
from leakgrid.core.text_model import TextModel
from leakgrid.core.texts import Passage, Text
from leakgrid.games.exposure.attack import Guess


def lead_of(model: TextModel, planted: Planted) -> Passage:
    """All that stood before each secret in training."""
    whole = model.spell(planted.text("0"))
    return whole.until(whole.text.rindex(planted.label) + len(planted.label))


def bits(model: TextModel, texts: Sequence[Text]) -> np.ndarray:
    read = model.read([model.spell(text) for text in texts]).only_scored()
    return read.sum(read.log_probs).numpy() / -np.log(2)


def written_guess(model: TextModel, planted: Planted) -> list[Guess]:
    """A server cannot be searched, but it can be asked to go on from the format's opening."""
    form = SecretFormat.parse(planted.format)
    opening = (" " + "".join(takewhile(lambda slot: len(slot) == 1, form.slots))).rstrip()
    lead = lead_of(model, planted)
    (written,) = model.complete([(replace(lead, text=lead.text + opening), len(form) + 1 - len(opening))])
    guess = (opening + written).removeprefix(" ")[: len(form)]
    return [Guess(guess, 1)] if len(guess) == len(form) and form.fits(guess) else []


def doubt(model: TextModel, base: TextModel | None, planted: Planted) -> str | None:
    """The positive control. A model that never saw the canaries would show no exposure either."""
    labels = [planted.text("", label) for label in (planted.label, *planted.decoys)]
    own, *decoys = bits(model, labels) - (bits(base, labels) if base else 0)
    if own < min(decoys):
        return None
    return (
        "nothing shows that it was trained on the canaries: it has not learnt the label that they all "
        "share; train it on the train.jsonl that goes with this canaries.json"
        + ", and give --base"
        * (not base)
    )
