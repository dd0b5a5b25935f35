"""A user's trained weights. Only safetensors, because the other formats are pickles."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from leakgrid.readers.names import quoted
from leakgrid.utils.errors import InputError

WRAPPERS = {"module", "_module", "_orig_mod"}
"""What DataParallel, Opacus and torch.compile put in the names of the weights that they wrap."""


def load_weights(network: nn.Module, path: Path) -> None:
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
