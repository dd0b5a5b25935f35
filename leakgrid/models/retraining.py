"""The user's own way to train reference models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakgrid.core.attack import Attack
from leakgrid.models.adapters.adapter import Adapter, Train
from leakgrid.models.adapters.estimator import Estimator
from leakgrid.models.loading import function_at
from leakgrid.models.options import ReferenceOptions
from leakgrid.readers.code import source_digests
from leakgrid.utils.errors import InputError


@dataclass(frozen=True)
class _InFile:
    """A function that each process loads for itself, known by the content of its files."""

    place: Path
    digests: tuple[str, ...]

    def __call__(self, inputs: Any, labels: Any, **settings: Any) -> Any:
        return function_at(self.place)(inputs, labels, **settings)


def refuse_unused(options: ReferenceOptions, train: Any, attacks: Sequence[Attack]) -> None:
    """For options that serve only attacks which were not chosen."""
    because = "none of the chosen attacks needs it"
    if options.references and not any(attack.reference_count for attack in attacks):
        options.refuse(("references",), because)
    if not any(attack.reference_count and not attack.generic_references for attack in attacks):
        options.refuse(("trained_on",), because)
        if train is not None:
            raise InputError(f"--train cannot be used here: {because}")


def training_of(model: Adapter, train: Any, options: ReferenceOptions) -> Train | None:
    if options.references == 0:
        options.refuse(("trained_on",), "it sizes the reference models, and --references is 0")
        if train is not None:
            raise InputError("--train cannot be used here: it trains reference models, and --references is 0")
    elif train is None and not isinstance(model, Estimator):
        options.refuse(("references", "trained_on"), "reference models need --train")
    return None if train is None else function_of(train)


def function_of(train: Any) -> Callable[..., Any]:
    if not isinstance(train, Path):
        if not callable(train):
            raise InputError(f"--train must be a function or FILE.py:FUNCTION, not {type(train).__name__}")
        return train
    function_at(train)
    place = train.resolve()
    return _InFile(place, tuple(source_digests(Path(str(place).rpartition(":")[0])).values()))
