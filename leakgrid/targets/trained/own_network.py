"""A user's own network: how it is called, its weights, and the faults that would make its figures wrong."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid.core.data import Data
from leakgrid.readers.names import quoted
from leakgrid.stats.roc import Roc
from leakgrid.training.loop import row_losses
from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import seeded

WRAPPERS = {"module", "_module", "_orig_mod"}
"""What DataParallel, Opacus and torch.compile put in the names of the weights that they wrap."""
SAMPLE_ROWS = 300


class OwnNetwork(nn.Module):
    """Gives logits, even where the network ends in a softmax."""

    row_wise = True

    def __init__(self, network: nn.Module, gives_probabilities: bool) -> None:
        super().__init__()
        self.network, self.gives_probabilities = network, gives_probabilities

    def forward(self, inputs: Tensor) -> Tensor:
        scores = self.network(inputs.clone())  # Its first layer may work in place.
        return (scores + torch.finfo(scores.dtype).tiny).log() if self.gives_probabilities else scores


def swap_layers(network: nn.Module) -> list[str]:
    """Replace what DP-SGD cannot train, and say what was done."""
    swaps = []
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        kind = type(layer).__name__
        if isinstance(layer, _BatchNorm):
            # One group, because a group of a single value would normalise it away.
            network.set_submodule(name, nn.GroupNorm(1, layer.num_features, layer.eps, layer.affine))
            swaps.append(f"{name}: {kind} became GroupNorm")
        elif getattr(layer, "inplace", False) is True:
            layer.inplace = False  # type: ignore[assignment]
            swaps.append(f"{name}: {kind} no longer works in place")
    return swaps


def load_weights(network: nn.Module, path: Path) -> None:
    """Only from safetensors, because the other formats are pickles."""
    try:
        given = load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path.name} cannot be read as safetensors ({error}); save it with safetensors.torch.save_model"
        ) from None
    own = network.state_dict(keep_vars=True)
    if not given.keys() <= own.keys():
        names = {_unwrapped(key): key for key in own}
        given = {names.get(_unwrapped(key), key): value for key, value in given.items()}
    filled = {id(own[key]) for key in given if key in own}  # Tied weights are saved under one of their names.
    faults = {
        "the network has no": [key for key in given if key not in own],
        "the file lacks": [key for key, value in own.items() if id(value) not in filled],
        "the shapes differ for": [k for k, v in given.items() if k in own and v.shape != own[k].shape],
        "there is NaN or infinity in": [key for key, value in given.items() if not value.isfinite().all()],
    }
    if found := [f"{fault} {quoted(keys, 4)}" for fault, keys in faults.items() if keys]:
        raise InputError(f"{path.name} does not fit the network: {'; '.join(found)}")
    network.load_state_dict(given, strict=False)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


@torch.no_grad()
def refuse_unsaved_state(network: nn.Module, rebuilt: nn.Module, inputs: Tensor) -> None:
    """Models are stored as their state_dict. With anything else in them, another model would be attacked."""
    rebuilt.load_state_dict(network.state_dict())
    answers = []
    for each in (network, rebuilt):
        with seeded(0):
            answers.append(each.eval()(inputs))
    if not torch.allclose(answers[0], answers[1], atol=1e-5, equal_nan=True):
        raise InputError(
            "two builds with the same state_dict give different answers; "
            "register each random tensor as a persistent buffer"
        )


@torch.no_grad()
def refuse_trained(network: nn.Module, data: Data) -> None:
    """A network that starts out knowing every private row leaves the attacks no non-members."""
    private, unseen = (rows[:: 1 + len(rows) // SAMPLE_ROWS] for rows in (data.private, data.evaluation))
    rows = private + unseen
    logits, members = network.eval()(rows.inputs), torch.arange(len(rows)) < len(private)
    right = (logits.argmax(1) == rows.labels)[members].sum()
    learnt = right > private.labels.bincount().max() + 0.2 * len(private)
    if learnt and Roc(-row_losses(logits, rows.labels).nan_to_num(), members).auc().low > 0.52:
        raise InputError(
            "the network knows the private rows before it is trained; "
            "build a fresh one, and give trained weights as `weights`"
        )
