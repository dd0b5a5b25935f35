"""A Hugging Face classifier of texts or of pictures, with its own tokenizer or image processor."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from leakgrid.language.checkpoint import WRAPPERS, Checkpoint, most_tokens
from leakgrid.language.tasks import Task, task_of
from leakgrid.models.adapters.adapter import Local
from leakgrid.models.adapters.network import evaluating
from leakgrid.models.options import Options
from leakgrid.models.outputs.answers import Answers
from leakgrid.readers.arrays import channels_first
from leakgrid.readers.candidates import are_images
from leakgrid.readers.examples import Examples, Inputs, ReadOptions
from leakgrid.readers.images import ImageFiles, sizes_of
from leakgrid.readers.names import are_whole
from leakgrid.utils.errors import InputError

TEXTS_AT_ONCE, PICTURES_AT_ONCE = 32, 16
MOST_GROWTH = 4
"""Pictures with more than so many times the pixels that the model reads are held at its size."""
HEAD = r"(classifier|score)(\.out_proj|\.\d+)?\.weight$"
GENERIC_NAME = r"LABEL_\d+"


class Classifier(Local):
    """Asked in evaluation mode, and left as it was found."""

    prepared_by: ClassVar[str]
    """What a pipeline and a `Checkpoint` call its processor."""

    def __init__(self, model: Any, processor: Any, name: str, window: int | None = None) -> None:
        self.model, self.processor, self.name, self._window = model, processor, name, window
        if model.config.problem_type == "regression":
            self.kind = "values"
        elif model.config.num_labels > 1:
            self.kind = "logits"

    @abstractmethod
    def batches(self, inputs: Inputs) -> Iterator[tuple[np.ndarray, Any]]:
        """The places of some rows, and the model's arguments for them."""

    def answer(self, inputs: Inputs) -> Answers:
        places, logits = [], []
        with evaluating(self.model):
            for some, arguments in self.batches(inputs):
                places.append(some)
                logits.append(self.model(**arguments.to(self.model.device)).logits.float().cpu())
        answers = self.answers_in(torch.cat(logits)[np.concatenate(places).argsort()], inputs.shape[0])
        return replace(answers, classes=self._names())

    def _names(self) -> list[str] | None:
        """None where scores go by their places, since it has no names or the rows are labelled by number."""
        names = [str(name) for _, name in sorted(self.model.config.id2label.items())]
        if len(names) == 1 or all(re.fullmatch(GENERIC_NAME, name) for name in names):
            return None
        by_number = self.classes and are_whole(self.classes) and not are_whole(names)
        return None if by_number else names

    def adapting(self) -> Callable[[Any], Any]:
        return partial(_as_reference, type(self), self.processor, self._window)

    def content(self) -> Any:
        return self.model.state_dict(), self.model.config.to_json_string()


class TextClassifier(Classifier):
    description = "a Hugging Face classifier of texts"
    prepared_by = "tokenizer"

    def reading(self, usual: ReadOptions, options: Options) -> ReadOptions:
        options.refuse(("columns", "sensitive", "pixels"), "a classifier of texts reads one column of them")
        return replace(usual, text=options.text or "text")

    def taken(self, sides: list[Examples]) -> list[Examples]:
        for side in sides:
            if side.inputs.ndim != 1 or not all(isinstance(each, str) for each in side.inputs):
                raise InputError(f"{self.name} classifies texts, and {side.name} holds none")
        return [replace(side, inputs=np.asarray(side.inputs, object)) for side in sides]

    def batches(self, inputs: Inputs) -> Iterator[tuple[np.ndarray, Any]]:
        """Texts of one length go together. That needs no padding, which decoders often lack or misread."""
        longest = min(filter(None, (self._window, most_tokens(self.processor, self.model.config))))
        encoded = self.processor(list(inputs), truncation=True, max_length=longest)
        lengths = np.array(list(map(len, encoded["input_ids"])))
        size = 1 if getattr(self.model.config, "pad_token_id", 0) is None else TEXTS_AT_ONCE
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            for places in np.split(alike, range(size, len(alike), size)):
                rows = {key: [values[place] for place in places] for key, values in encoded.items()}
                yield places, type(encoded)(rows, tensor_type="pt")

    def readable_objects(self) -> Any:
        """A tokenizer that was trained on the members lists their words."""
        return self.processor.get_vocab()


class PictureClassifier(Classifier):
    description = "a Hugging Face classifier of pictures"
    prepared_by = "image_processor"
    _sized = False
    """Its rows were brought to its size as they were read."""

    def reading(self, usual: ReadOptions, options: Options) -> ReadOptions:
        options.refuse(("columns", "sensitive", "text", "window"), "the model classifies pictures")
        options.refuse(("pixels", "image_size"), "the model's own image processor prepares the pictures")
        channels = 1 if getattr(self.model.config, "num_channels", 3) == 1 else 3
        return replace(usual, channels=channels, pictures=True, decodes=False)

    def taken(self, sides: list[Examples]) -> list[Examples]:
        """Bytes, as they are if they have one size. Otherwise the processor resizes and crops them first."""
        stored: list[Any] = [side.inputs for side in sides]
        if not all(isinstance(each, ImageFiles) for each in stored):
            return [replace(side, inputs=self._bytes(side)) for side in sides]
        sizes = sizes_of(picture for each in stored for picture in each.pictures)
        sized = [ImageFiles.of(each.pictures, self._resized, each.shape[3]) for each in stored]
        self._sized = len(sizes) > 1 or np.prod(stored[0].row_shape) > MOST_GROWTH * np.prod(
            sized[0].row_shape
        )
        chosen = sized if self._sized else stored
        return [replace(side, inputs=each.read()) for side, each in zip(sides, chosen, strict=True)]

    def _bytes(self, side: Examples) -> np.ndarray:
        if isinstance(side.inputs, ImageFiles):
            return side.inputs.read()
        if not are_images(side.inputs) or side.inputs.dtype != np.uint8:
            raise InputError(f"{self.name} classifies pictures; give {side.name} as image files, or as bytes")
        return np.asarray(side.inputs)

    def _resized(self, image: Image.Image) -> np.ndarray:
        pixels = self.processor(image, do_rescale=False, do_normalize=False, return_tensors="pt").pixel_values
        return pixels[0].permute(1, 2, 0).float().round().clamp(0, 255).byte().numpy()

    def batches(self, inputs: Inputs) -> Iterator[tuple[np.ndarray, Any]]:
        images = channels_first(np.asarray(inputs))
        shape = len(images), getattr(self.model.config, "num_channels", 3), *images.shape[2:]
        done = {"do_resize": False, "do_center_crop": False} if self._sized else {}
        for places in np.split(
            np.arange(len(images)), range(PICTURES_AT_ONCE, len(images), PICTURES_AT_ONCE)
        ):
            batch = list(np.broadcast_to(images, shape)[places])
            arguments = self.processor(batch, input_data_format="channels_first", return_tensors="pt", **done)
            yield places, arguments.to(self.model.dtype)


KINDS: dict[Task, type[Classifier]] = {
    "SequenceClassification": TextClassifier,
    "ImageClassification": PictureClassifier,
}


def is_pipeline(model: Any) -> bool:
    return any(
        kind.__name__ == "Pipeline" and "transformers" in kind.__module__ for kind in type(model).__mro__
    )


def from_pipeline(pipeline: Any, window: int | None = None) -> Classifier:
    model, both = pipeline.model, pipeline.model.config.is_encoder_decoder
    own = model.get_base_model() if hasattr(model, "get_base_model") else model  # Inside any adapter.
    name = Path(model.name_or_path).name or type(own).__name__
    kind = KINDS.get(task_of(type(own).__name__, name, hasattr(own, "generate") and not both, both))
    if kind is None:
        raise InputError("a language model is read from its folder; call save_pretrained, and give that")
    return kind(model, getattr(pipeline, kind.prepared_by), name, window)


def from_checkpoint(
    own: Checkpoint, base: Path | str | None = None, window: int | None = None, processor: Any = None
) -> Classifier:
    """An adapter goes upon `base`, or the one that it names. `processor` serves if neither has its own."""
    task, parent = own.task(), own.base(base)
    if (kind := KINDS.get(task)) is None:
        raise InputError(f"{own} is a language model, and no classifier")
    if parent and own.adapts() is not None:
        model = _adapted(own, parent, f"AutoModelFor{task}")
    else:
        model, missing = own.weights(f"AutoModelFor{task}")
        own.refuse_missing(missing, "it is damaged, or was saved without its head")
    holders = (each for each in (own, parent) if each and getattr(each, f"has_{kind.prepared_by}"))
    if holder := next(holders, None):
        processor = getattr(holder, kind.prepared_by)()
    elif processor is None:
        needed = kind.prepared_by.replace("_", " ")
        raise InputError(f"{own} has no {needed}; save it there, or give --base, the model that it came from")
    return kind(model, processor, Path(own.place).name, window)


def _adapted(adapter: Checkpoint, base: Checkpoint, loader: str) -> Any:
    """Unless a configuration lies beside the adapter, its head shows the number of classes."""
    saved = {
        re.sub(rf"{WRAPPERS}|\.modules_to_save", "", name): each
        for name, each in adapter.adapter_weights().items()
    }
    config = adapter.config() if adapter.has_config else base.config()
    heads = [
        len(each) for name, each in saved.items() if re.search(HEAD, name) and "pre_classifier" not in name
    ]
    if heads and heads[0] != config.num_labels:
        config.num_labels = heads[0]
    model, missing = base.weights(loader, config=config, ignore_mismatched_sizes=True)
    unsaved = [name for name in missing if name not in saved]
    adapter.refuse_missing(unsaved, "its base has none either; train it again with them in modules_to_save")
    return adapter.upon(model)


def _as_reference(kind: type[Classifier], processor: Any, window: int | None, trained: Any) -> Any:
    """From a Trainer, a model, a pipeline or a folder. One that has no processor gets the audited one's."""
    if isinstance(trained, str | PathLike):
        return from_checkpoint(Checkpoint.settled(Path(trained)), None, window, processor)
    if is_pipeline(trained):
        return from_pipeline(trained, window)
    model = trained.model if hasattr(trained, "train_dataset") else trained
    if not hasattr(model, "save_pretrained"):
        return trained
    own = getattr(trained, "processing_class", None)
    return kind(model, processor if own is None else own, "a reference model", window)
