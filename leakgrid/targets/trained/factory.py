"""A network that the user's own function builds."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import Field, model_validator
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid.core.attack import Attack
from leakgrid.core.component import UserPath
from leakgrid.core.data import Data, DataKind, FinishedData
from leakgrid.core.model import Served
from leakgrid.core.networks import refuse_running_statistics
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Recipe
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.core.target import Target
from leakgrid.data.own import OwnData
from leakgrid.readers.code import load_function, source_digests, user_code
from leakgrid.readers.names import quoted
from leakgrid.reports.blocks import Row, Section, Table
from leakgrid.reports.results import Results
from leakgrid.stats.roc import Roc
from leakgrid.training.loop import row_losses
from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import generator, seeded

RECIPE = {"epochs", "batch_size", "learning_rate", "optimizer", "schedule"}
TRIAL_ROWS = 3
AFTER_TRAINING = (UNDEFENDED, CONTROL, "quantization")
WRAPPERS = {"module", "_module", "_orig_mod"}
"""What DataParallel, Opacus and torch.compile put in the names of the weights that they wrap."""
SAMPLE_ROWS = 300


class Factory(Target):
    """Your own torch network, from a function in a Python file: trained here, or with its weights."""

    name: ClassVar[str] = "factory"
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")

    path: UserPath = Field(description="The Python file. It is run, so it must be one that you trust.")
    function: str = Field("build", description="Gives a fresh network. It may take `shape` and `classes`.")
    weights: UserPath | None = Field(None, description="A safetensors file: the model is then not trained.")

    @model_validator(mode="after")
    def _weights_or_recipe(self) -> Self:
        if self.weights and (given := sorted(RECIPE & self.model_fields_set)):
            raise ValueError(f"a model with weights is not trained, so it takes no {', '.join(given)}")
        return self

    @property
    def recipe(self) -> Recipe:
        return replace(super().recipe, epochs=0) if self.weights else super().recipe

    @property
    def finished(self) -> bool:
        return self.weights is not None

    def under(self, defense: str) -> Target:
        return self.model_copy(update={"weights": None}) if defense == CONTROL else self

    def why_not_applicable(self, defense: str, attack: Attack) -> Notice | None:
        if not self.weights:
            return None
        if attack.reference_count or defense not in AFTER_TRAINING:
            trains = attack.name if attack.reference_count else defense
            wording = "{trains} needs training; remove `weights` to train the network by a recipe"
            return Notice("trained already", wording, trains=trains)
        if attack.game == "membership" and getattr(self.data, "test", True) is None:
            wording = "rows held out of `path` may have trained these weights; give the data a `test`"
            return Notice("no test rows", wording)
        return None

    def prepare_key(self) -> Any:
        return "finished" if self.weights else None

    def prepare(self, data: Data) -> Data:
        if not self.weights:
            return data
        rows = data.private + data.evaluation
        members = torch.arange(len(rows)) < len(data.private)
        splits = data.private, data.evaluation, data.public
        finished = FinishedData(data.kind, *splits, data.classes, rows, members, str)
        if not isinstance(data, OwnData):
            return finished
        places = np.concatenate([data.places, data.evaluation_places])
        persons = [each for each in (data.persons, data.evaluation_persons) if each is not None]
        prefixes, count = data.prefixes, len(data.private)
        return replace(
            finished,
            where=lambda row: f"{prefixes[row >= count]}{places[row]}",
            places=places,
            cells=data.cells,
            sources=data.sources,
            persons=torch.cat(persons) if persons else None,
        )

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"path": list(source_digests(self.path).values())}

    def check(self, data: Data) -> None:
        with seeded(0, "check"), user_code("training the network"):
            network, inputs = self.build(data), _trial_inputs(data)
            if self.clipped:
                refuse_running_statistics(network, inputs)
            if not self.weights:
                refuse_trained(network, data)
                with torch.no_grad():  # So that running statistics move, and must be saved too.
                    network.train()(inputs if self.clipped else inputs[: self.batch_size])
            refuse_unsaved_state(network, self.build(data), inputs)

    def outline(self, data: Data) -> str:
        """The layers that the function builds. They may follow a settings file that `identity` cannot see."""
        with seeded(0, "outline"):
            network = self.build(data)
        shapes = [tuple(tensor.shape) for tensor in network.state_dict().values()]
        return re.sub("0x[0-9a-f]+", "", f"{network} {shapes}")

    def utility(self, model: Served, data: Data) -> dict[str, Any]:
        swaps = cast(OwnNetwork, model.network).swaps
        return super().utility(model, data) | ({"layers_swapped": "; ".join(swaps)} if swaps else {})

    def users_part(self, network: nn.Module) -> nn.Module:
        return network.network if isinstance(network, OwnNetwork) else network

    def build(self, data: Data) -> nn.Module:
        function, classes = load_function(self.path, self.function), len(data.classes)
        with user_code(f"{self.function}() in {self.path.name}"):
            wanted = inspect.signature(function).parameters
            offered = {"shape": data.shape, "classes": classes}
            network = function(**{name: offered[name] for name in wanted if name in offered})
        if not isinstance(network, nn.Module) or next(network.parameters(), None) is None:
            raise InputError(f"{self.function}() must return a torch module that has weights")
        # Before anything else reads the weights, because lazy layers take their sizes from this.
        with user_code(f"running the network on rows shaped {data.shape}"), torch.no_grad():
            scores = network.cpu().eval()(_trial_inputs(data))
        if not isinstance(scores, Tensor) or scores.shape != (TRIAL_ROWS, classes):
            given = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(
                f"the network must give one score per class, {(TRIAL_ROWS, classes)} for {TRIAL_ROWS} rows, "
                f"but it gives {given}"
            )
        if self.weights:
            load_weights(network, self.weights)
        swaps = swap_layers(network) if self.clipped else []
        probabilities = bool((scores >= 0).all() and (scores.sum(1) - 1).abs().max() < 1e-4)
        return OwnNetwork(network, probabilities, swaps).train()


def _trial_inputs(data: Data) -> Tensor:
    return torch.rand(TRIAL_ROWS, *data.shape, generator=generator(0, "trial"))


def swaps_section(results: Results) -> Section:
    """For the report: the layers that were swapped for DP-SGD."""
    swaps = {r.target: r.metrics["layers_swapped"] for r in results.records if "layers_swapped" in r.metrics}
    rows = [Row([target, str(swapped)]) for target, swapped in swaps.items()]
    note = "DP-SGD cannot train these layers. Only it got the changed network; the others got yours as it is."
    return Section.of("Your network", "", Table("Layers swapped", note, ["Target", "Swaps"], rows))


class OwnNetwork(nn.Module):
    """Gives logits, even where the network ends in a softmax."""

    def __init__(self, network: nn.Module, gives_probabilities: bool, swaps: Sequence[str] = ()) -> None:
        super().__init__()
        self.network, self.gives_probabilities, self.swaps = network, gives_probabilities, swaps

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
