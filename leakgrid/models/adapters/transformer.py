"""A Hugging Face classifier of texts or of pictures, with its own tokenizer or image processor."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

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

    def __init__(self, model: Any, processor: Any, name: str) -> None:
        self.model, self.processor, self.name = model, processor, name
        config = model.config
        self.kind = (
            "values" if config.problem_type == "regression" else "logits" if config.num_labels > 1 else None
        )

    def batches(self, inputs: Inputs) -> Iterator[tuple[np.ndarray, Any]]:
        """The places of some rows, and the model's arguments for them."""
        raise NotImplementedError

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
        return partial(_as_reference, type(self), self.processor, self._settings())

    def _settings(self) -> dict[str, Any]:
        return {}

    def content(self) -> Any:
        return self.model.state_dict(), self.model.config.to_json_string()


class TextClassifier(Classifier):
    description = "a Hugging Face classifier of texts"

    def __init__(self, model: Any, processor: Any, name: str, window: int | None = None) -> None:
        super().__init__(model, processor, name)
        self._window = min(filter(None, (window, most_tokens(processor, model.config))))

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
        encoded = self.processor(list(inputs), truncation=True, max_length=self._window)
        lengths = np.array(list(map(len, encoded["input_ids"])))
        size = 1 if getattr(self.model.config, "pad_token_id", 0) is None else TEXTS_AT_ONCE
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            for places in np.split(alike, range(size, len(alike), size)):
                rows = {key: [values[place] for place in places] for key, values in encoded.items()}
                yield places, type(encoded)(rows, tensor_type="pt")

    def _settings(self) -> dict[str, Any]:
        return {"window": self._window}

    def readable_objects(self) -> Any:
        """A tokenizer that was trained on the members lists their words."""
        return self.processor.get_vocab()


class PictureClassifier(Classifier):
    description = "a Hugging Face classifier of pictures"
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


KINDS: dict[Task, Any] = {"SequenceClassification": TextClassifier, "ImageClassification": PictureClassifier}


def is_pipeline(model: Any) -> bool:
    return any(
        kind.__name__ == "Pipeline" and "transformers" in kind.__module__ for kind in type(model).__mro__
    )


def from_pipeline(pipeline: Any, **settings: Any) -> Classifier:
    model = pipeline.model
    inner = (
        model.get_base_model()
        if hasattr(model, "peft_config") and hasattr(model, "get_base_model")
        else model
    )
    causal = hasattr(inner, "generate") and not model.config.is_encoder_decoder
    task = task_of(type(inner).__name__, "the pipeline's model", causal, model.config.is_encoder_decoder)
    if task not in KINDS:
        raise InputError("a language model is read from its folder; call save_pretrained, and give that")
    reads_texts = KINDS[task] is TextClassifier
    processor = pipeline.tokenizer if reads_texts else pipeline.image_processor
    return KINDS[task](
        model,
        processor,
        Path(model.name_or_path).name or type(inner).__name__,
        **settings if reads_texts else {},
    )


def from_checkpoint(
    own: Checkpoint, base: Path | str | None = None, processor: Any = None, **settings: Any
) -> Classifier:
    """An adapter goes upon its `base`, or upon the one that it names. So does a lack of a `processor`."""
    task, parent = own.task(), own.base(base)
    if task not in KINDS:
        raise InputError(f"{own} is a language model, and no classifier")
    loader, reads_texts = f"AutoModelFor{task}", KINDS[task] is TextClassifier
    if parent and own.adapts() is not None:
        model = _adapted(own, parent, loader)
    else:
        model, missing = own.weights(loader)
        own.refuse_missing(missing, "it is damaged, or was saved without its head")
    holders = [
        each
        for each in (own, parent)
        if each and (each.has_tokenizer if reads_texts else each.has_image_processor)
    ]
    if holders:
        processor = holders[0].tokenizer() if reads_texts else holders[0].image_processor()
    elif processor is None:
        needed = "tokenizer" if reads_texts else "image processor"
        raise InputError(f"{own} has no {needed}; save it there, or give --base, the model that it came from")
    return KINDS[task](model, processor, Path(own.place).name, **settings if reads_texts else {})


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


def _as_reference(kind: type[Classifier], processor: Any, settings: dict[str, Any], trained: Any) -> Any:
    """From a Trainer, a model, a pipeline or a folder. One that has no processor gets the audited one's."""
    if isinstance(trained, str | PathLike):
        return from_checkpoint(Checkpoint.settled(Path(trained)), processor=processor, **settings)
    if is_pipeline(trained):
        return from_pipeline(trained, **settings)
    model = trained.model if hasattr(trained, "train_dataset") else trained
    if hasattr(model, "save_pretrained"):
        return kind(
            model, getattr(trained, "processing_class", None) or processor, "a reference model", **settings
        )
    return trained
