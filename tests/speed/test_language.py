"""An audit beside its bare forward passes, and ranking with the key-value cache beside without."""

from itertools import count

import numpy as np
import pytest
import torch

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.audit import TEXTS
from leakgrid.benchmark.grid import Grid, cells_for, given_model
from leakgrid.data.labelled import SHIPPED
from leakgrid.games.exposure.ranking import log_perplexities
from leakgrid.language.checkpoint import Checkpoint
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.language.tokenizers import Subwords
from leakgrid.language.transformer import Transformer

pytest.importorskip("transformers")
BASE, TOKENS = "distilbert/distilgpt2", 64


def test_all_attacks_on_texts(versus, device, scale, tmp_path):
    """The models are loaded on both sides already. The audit's side also tokenises, grades and stores."""
    tokenizer, half = Checkpoint.settled(BASE).tokenizer(), 100 * scale
    tokens = tokenizer((SHIPPED / "opticks.txt").read_text(), verbose=False, return_tensors="pt").input_ids[0]
    rows = tokens[: 2 * half * TOKENS].view(-1, TOKENS)
    texts = tokenizer.batch_decode(rows)
    given = given_model({"source": BASE, "base": BASE, "members": texts[::2], "non_members": texts[1::2]})
    grid, runs = Grid("texts", "", cells_for(given, ["none"], TEXTS), {}), count()

    with Engine(tmp_path, device=device.type).started([], {}) as (loader, executor):
        loaded = loader.language(given, 0)

        @torch.no_grad()
        def bare():
            for each in (loaded.model, loaded.base):
                for batch in rows.to(device).split(10 * scale):
                    each.model(batch, use_cache=False)

        def audit():
            results, _ = Engine(tmp_path / str(next(runs))).finish(grid, loader, executor, publish=False)
            assert all(record.status == "ok" for record in results.records)

        size = f"{len(texts):,} texts of {TOKENS} tokens"
        versus("Nine attacks on distilgpt2", plain=bare, fast=audit, size=size, rounds=1, warm_up=False)


def test_ranking_canaries(versus, device, scale):
    checkpoint = Checkpoint.settled(BASE)
    network = Transformer(Subwords(checkpoint.tokenizer()), checkpoint.model()).to(device).eval()
    uncached = Transformer(network.tokenizer, network.model)
    uncached.stepper = lambda: uncached.step
    texts = SecretFormat.parse("The random number is {digits:6}").distinct(
        2048 * scale, np.random.default_rng(0)
    )
    costs = versus(
        "Ranking canaries, distilgpt2",
        plain=lambda: log_perplexities(LanguageOracle(uncached), texts),
        fast=lambda: log_perplexities(LanguageOracle(network), texts),
        size=f"{len(texts):,} candidates",
        rounds=1,
        warm_up=False,
    )
    assert costs[:4] == pytest.approx(log_perplexities(LanguageOracle(uncached), texts[:4]), abs=0.01)
