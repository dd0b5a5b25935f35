"""Exact ranks by walking the prefix tree, beside a forward pass for every candidate."""

import numpy as np
import torch

from leakgrid.games.exposure.ranking import exact_ranks
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.training.loop import row_losses
from leakgrid.training.text import records
from tests.language_models import small

SCORED_WHOLE = 2048


def test_exact_ranks(versus, device, scale):
    network = small(width=128)[2].to(device)
    form = SecretFormat.parse(f"The random number is {{digits:{6 if scale == 1 else 7}}}")
    texts = form.distinct(SCORED_WHOLE, np.random.default_rng(0))
    tokens = torch.tensor(network.tokenizer.encode(texts))
    rows = records(tokens.flatten().tolist(), len(form), network.tokenizer.start).to(device)

    @torch.no_grad()
    def whole():
        return row_losses(network(rows.inputs), rows.labels)

    # With the least likely of the sample among the secrets, next to nothing can be pruned.
    secrets, ranks = [texts[whole().argmax()], *texts[:24]], []
    versus(
        "Exact exposure, char-lstm",
        plain=whole,
        fast=lambda: ranks.append(exact_ranks(LanguageOracle(network), form, secrets)[0]),
        size=f"{form.size:,} candidates",
        per="space",
        units=(SCORED_WHOLE / form.size, 1),
        rounds=1,
    )
    assert all(rank > 0.99 * form.size for rank in ranks)
