"""A model's answers as an audit reads them, without the attacks."""

import numpy as np
from skl2onnx import to_onnx

from leakgrid.models.inputs import read_candidates
from leakgrid.models.loading import open_model
from leakgrid.models.options import Options
from leakgrid.models.querying import UNLIMITED, BatchedQueries
from leakgrid.models.scoring import predictions_of
from leakgrid.utils.meter import Meter


def read(model, members, non_members, **given):
    options = Options.of(**given)
    adapter = open_model(model, options, False, "auto")
    all_rows = read_candidates(adapter, members, non_members, options)
    return predictions_of(BatchedQueries(adapter, Meter(UNLIMITED)), all_rows, options, 0)[0]


def noisy(classes=2, rows=400, noise=1.0):
    draws = np.random.default_rng(1)
    inputs = draws.normal(size=(rows, 6)).astype(np.float32)
    return inputs, (inputs[:, :classes] + noise * draws.normal(size=(rows, classes))).argmax(1)


def halves(inputs, labels):
    half = len(labels) // 2
    return (inputs[:half], labels[:half]), (inputs[half:], labels[half:])


def exported(folder, model, inputs, **settings):
    graph = to_onnx(model, inputs[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **settings)
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    return folder / "model.onnx"
