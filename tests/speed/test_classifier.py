"""Asking a Hugging Face classifier about texts, beside its own pipeline in padded batches."""

import numpy as np
import pytest

from leakgrid.data.labelled import SHIPPED
from leakgrid.models.adapters.transformer import from_pipeline
from leakgrid.utils.meter import Meter

transformers = pytest.importorskip("transformers")


def test_asking_a_classifier(versus, device, scale):
    pipeline = transformers.pipeline(
        "text-classification", "google/bert_uncased_L-2_H-128_A-2", device=device
    )
    texts = (SHIPPED / "opticks.txt").read_text().split(". ")[: 200 * scale]
    answers = versus(
        "Asking a classifier of texts",
        plain=lambda: pipeline(texts, batch_size=32, truncation=True, max_length=512, top_k=None),
        fast=lambda: from_pipeline(pipeline).ask(np.array(texts, object), Meter(len(texts))),
        size=f"{len(texts):,} texts",
        rounds=1,
    )
    assert len(answers) == len(texts)
