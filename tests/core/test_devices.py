"""What a GPU is asked to do, as far as a CPU can tell."""

from contextlib import contextmanager

import pytest
import torch
from torch import nn

from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle, WhiteBoxOracle
from leakgrid.defenses.labels_only import LabelsOnly
from leakgrid.defenses.rounding import Rounding
from leakgrid.targets.trained.classifiers import Cnn2, FeedForward
from leakgrid.targets.trained.factory import OwnNetwork
from leakgrid.utils.devices import WARM_UP_STEPS, GraphedStep, repeatable
from tests.harness import start, status_of
from tests.trained import job


def test_only_our_own_networks_behind_our_own_defenses_are_captured():
    class Derived(FeedForward):
        pass

    class OtherRounding(Rounding):
        pass

    def capturable(network, *filters):
        return Oracle(Served(network, filters), 1).capturable

    ours = job(Cnn2).network()
    assert capturable(ours, Rounding().apply, LabelsOnly().apply)
    assert not capturable(ours, OtherRounding().apply)
    assert not capturable(ours, lambda scores: scores)
    for theirs in (
        nn.Sequential(*ours),
        OwnNetwork(ours, False),
        Derived(*ours),
        FeedForward(Derived(*ours)),
    ):
        assert not capturable(theirs)
    assert not Oracle(lambda rows: rows, 1).capturable


def test_a_failed_capture_restores_the_stream(monkeypatch):
    streams = ["usual"]

    @contextmanager
    def failing(graph):
        streams.append("capturing")
        yield
        raise RuntimeError("the capture failed")

    fakes = {"CUDAGraph": object, "graph": failing, "current_stream": lambda: streams[-1]}
    for name, fake in (fakes | {"set_stream": streams.append}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    step = GraphedStep(lambda: None, enabled=True)
    for _ in range(WARM_UP_STEPS):
        step()
    with pytest.raises(RuntimeError, match="capture failed"):
        step()
    assert streams == ["usual", "capturing", "usual"]


def test_a_gpu_stage_is_deterministic_and_without_tf32_until_it_ends(monkeypatch):
    def flags():
        cudnn = torch.backends.cudnn
        loose = cudnn.benchmark, cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
        return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, any(loose)

    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    before = flags()
    with repeatable(torch.device("cpu")):
        assert flags() == before
    with repeatable(torch.device("cuda")):
        assert flags() == (True, True, False)
    assert flags() == before == (False, False, True)


@pytest.mark.parametrize(
    "choice",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium')",
    ],
)
def test_a_users_choice_of_precision_is_set_aside_and_then_restored(choice):
    """In a process of its own, since these flags cannot all be put back."""
    assert status_of(start(sets_aside, choice)) == 0


def sets_aside(choice):
    def precisions():
        backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
        return [backend.fp32_precision for backend in backends]

    exec(choice)
    before = precisions()
    with repeatable(torch.device("cuda")):
        assert precisions() == ["ieee"] * 3
        assert not torch.backends.cuda.matmul.allow_tf32
        assert not torch.backends.cudnn.allow_tf32
    assert precisions() == before


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_gradients_through_a_recurrent_network_avoid_cudnn(kind, device):
    class Reader(kind):
        def forward(self, images):
            self.had_cudnn = torch.backends.cudnn.enabled
            return super().forward(images[:, 0])[0][:, -1]

    network = Reader(4, 3, batch_first=True).to(device)
    images, classes = torch.ones(3, 1, 4, 4, device=device), torch.arange(3, device=device)
    assert WhiteBoxOracle(Served(network), 3).gradient(images, classes)[1].any()
    assert (network.had_cudnn, network.training, torch.backends.cudnn.enabled) == (False, False, True)
