"""Hugging Face folders and names. Only safetensors are read, and no remote code is run."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file

from leakgrid.language.tasks import Task, task_of
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import content_digest, fingerprint
from leakgrid.utils.seeds import seeded

CONFIG, ADAPTER_CONFIG, ADAPTER_WEIGHTS = "config.json", "adapter_config.json", "adapter_model.safetensors"
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
DECISIVE = (".safetensors", ".json", ".jinja", ".model", ".txt")
WRAPPERS = r"^base_model\.model\.|\.(base_layer|original_module|token_adapter)"
"""What peft adds to the name of a weight."""
UNREPEATABLE = r"pissa_niter|corda|astra|lora_ga"
"""Ways to start an adapter that write over the base, and depend on chance or on data."""
SPARE_MEMORY, USUAL_TOKENS = 1.1, 512
NEEDS_EXTRA = "Hugging Face models need an extra: pip install '.[transformers]' in leakgrid's clone"


@dataclass(frozen=True)
class Checkpoint:
    place: Path | str
    revision: str | None = None

    @classmethod
    def settled(cls, place: Path | str) -> Self:
        """A name on the Hub may come to mean other weights, so it is tied to its revision."""
        if isinstance(place, Path) and not place.is_dir():
            raise InputError(
                f"{place} is no folder; give one that save_pretrained wrote, or a name on the Hub"
            )
        if not (found := cls(place)._file(CONFIG) or cls(place)._file(ADAPTER_CONFIG)):
            raise InputError(f"{place} has neither {CONFIG} nor {ADAPTER_CONFIG}, so it is no model")
        return cls(place, None if isinstance(place, Path) else found.parent.name)

    def __str__(self) -> str:
        return str(self.place)

    def identity(self) -> str:
        if isinstance(self.place, str):
            return f"{self.place}@{self.revision}"
        files = sorted(file for file in self.place.iterdir() if file.suffix in DECISIVE and file.is_file())
        return fingerprint([(file.name, content_digest(file)) for file in files])

    def adapts(self) -> str | None:
        """The base that it names, if it is an adapter."""
        if not (file := self._file(ADAPTER_CONFIG)):
            return None
        with self._loading():
            settings = json.loads(file.read_bytes())
            if settings.get("num_virtual_tokens"):
                raise ValueError("it learns a prompt, and only adapters of weights, such as LoRA, are read")
            if re.match(UNREPEATABLE, start := str(settings.get("init_lora_weights"))):
                raise InputError(
                    f"{self} was made with {start}, which changed its base's weights in a way that was not "
                    "saved; merge it first, in the process that trains it, and audit that with --base"
                )
            return str(settings.get("base_model_name_or_path") or "")

    @property
    def has_tokenizer(self) -> bool:
        return any(map(self._file, TOKENIZER_FILES))

    def tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    @property
    def has_image_processor(self) -> bool:
        return any(map(self._file, PROCESSOR_FILES))

    def image_processor(self) -> Any:
        if not self.has_image_processor:
            raise InputError(f"{self} has no image processor, so it cannot read pictures")
        return self._load("AutoImageProcessor")

    @property
    def has_config(self) -> bool:
        return bool(self._file(CONFIG))

    def config(self) -> Any:
        return self._load("AutoConfig")

    def task(self) -> Task:
        """What it was saved to do. Anything that no audit takes is refused as what it is."""
        if file := self._file(ADAPTER_CONFIG):
            with self._loading():
                settings = json.loads(file.read_bytes())
                names = (
                    settings.get("task_type"),
                    (settings.get("auto_mapping") or {}).get("base_model_class"),
                )
            return task_of(next(filter(None, names), "CausalLM"), str(self))
        config = self.config()
        with self._loading() as transformers:
            causal = (
                type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
            )
            has_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        (name, *_) = config.architectures or [config.model_type]
        # An architecture such as BERT has a causal form too, which a bare encoder is not.
        causal = causal and not (has_encoder and name.endswith("Model") and "LMHead" not in name)
        return task_of(name, str(self), causal, config.is_encoder_decoder)

    def parameters(self) -> int:
        """Of a causal language model, counted without loading them."""
        if self.task() != "CausalLM":
            raise self.not_causal("is a classifier")
        config = self.config()
        with self._loading() as transformers, torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config).num_parameters()

    def model(self, dtype: torch.dtype = torch.float32) -> Any:
        """As a causal language model."""
        model, missing = self.weights("AutoModelForCausalLM", dtype=dtype)
        self.refuse_missing(missing, "it is damaged, or it is an encoder and no causal language model")
        return model

    def encoder(self) -> Any:
        """Without any head that it has."""
        if self.adapts() is not None:
            raise InputError(f"{self} is an adapter; merge it with its base first")
        if (config := self.config()).is_encoder_decoder:
            raise InputError(f"{self} is a sequence-to-sequence model ({config.model_type}); give an encoder")
        model, missing = self.weights("AutoModel")
        self.refuse_missing([name for name in missing if not name.startswith("pooler.")], "it is damaged")
        return model

    def weights(
        self, loader: str, dtype: torch.dtype = torch.float32, **options: Any
    ) -> tuple[Any, list[str]]:
        """The model, and the names of the weights that its files did not give."""
        # On a GPU, transformers would fetch compiled kernels from the Hub, and fail where it cannot.
        options |= {"use_safetensors": True, "use_kernels": False}
        model, report = self._load(loader, dtype=dtype, output_loading_info=True, **options)
        unfit = (each if isinstance(each, str) else each[0] for each in report["mismatched_keys"])
        return model, sorted({*report["missing_keys"], *unfit})

    def refuse_missing(self, missing: Sequence[str], because: str) -> None:
        """Weights that were drawn at random in place of the user's would have nothing to leak."""
        if missing:
            raise InputError(f"{self} lacks {len(missing)} weights, such as {missing[0]}: {because}")

    def adapter_weights(self) -> dict[str, torch.Tensor]:
        if not (weights := self._file(ADAPTER_WEIGHTS)):
            raise InputError(f"{self} has no {ADAPTER_WEIGHTS}; a pickle can run code, so it is never opened")
        with self._loading():
            return load_file(weights)

    def base(self, given: Path | str | None) -> "Checkpoint | None":
        """The one that is given, or else the one that it names as an adapter."""
        if given:
            return Checkpoint.settled(given)
        if (name := self.adapts()) is None:
            return None
        try:
            return Checkpoint.settled(Path(name) if Path(name).is_dir() and name else name)
        except InputError as error:
            raise InputError(
                f"the base that {self} names cannot be opened, so give --base: {error}"
            ) from None

    def upon(self, base: Any) -> Any:
        """The base model with this adapter, which may write over the weights of `base`."""
        saved = self.adapter_weights()
        with self._loading():
            import peft

            config = peft.PeftConfig.from_pretrained(str(self), revision=self.revision)
            reads_tokens = base.main_input_name == "input_ids"
            tables = (base.get_input_embeddings(), base.get_output_embeddings()) if reads_tokens else ()
            names = {f"{name}.weight" for name, layer in base.named_modules() if layer in tables}
            if sizes := [len(each) for name, each in saved.items() if re.sub(WRAPPERS, "", name) in names]:
                resize(base, sizes[0])
            with seeded(0, "adapter"):
                model = peft.PeftModel(base, config)
            # With resized embeddings, peft saves a whole layer twice, and reads only one of the names.
            saved = {name.replace(".modules_to_save.", "."): each for name, each in saved.items()}
            report: Any = peft.set_peft_model_state_dict(model, saved)
        # A weight that is tied to another is loaded once, under one of its names.
        distinct = dict(chain(model.named_parameters(), model.named_buffers()))
        unfit = [key for key in report.unexpected_keys if not key.endswith("trainable_tokens_delta")]
        if unfit := unfit + [key for key in report.missing_keys if ".default" in key and key in distinct]:
            raise InputError(
                f"{self} does not fit its base model: {len(unfit)} weights differ, such as {unfit[0]}"
            )
        return model

    def not_causal(self, because: str) -> InputError:
        return InputError(f"{self} {because}; give a causal language model")

    def _file(self, name: str) -> Path | None:
        if isinstance(self.place, Path):
            return self.place / name if (self.place / name).is_file() else None
        with self._loading() as transformers:
            found = transformers.utils.cached_file(
                self.place, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
            )
        return Path(found) if found else None

    def _load(self, loader: str, **options: Any) -> Any:
        with self._loading() as transformers:
            load = getattr(transformers, loader).from_pretrained
            return load(self.place, revision=self.revision or "main", trust_remote_code=False, **options)

    @contextmanager
    def _loading(self) -> Iterator[Any]:
        """Gives the transformers package, and turns what it raises into one message."""
        try:
            import transformers

            transformers.logging.disable_progress_bar()
            transformers.logging.set_verbosity_error()
            yield transformers
        except InputError:
            raise
        except Exception as error:  # Each file format's reader has errors of its own.
            if isinstance(error, ImportError) and error.name in ("transformers", "peft"):
                raise InputError(NEEDS_EXTRA) from None
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"cannot load {self} as a folder or a name on the Hub: {cause}") from error


def most_tokens(tokenizer: Any, config: Any) -> int:
    """How many an encoder reads of a text."""
    positions = max(0, getattr(config, "max_position_embeddings", None) or 0) or USUAL_TOKENS
    if re.search("roberta|camembert|mpnet|longformer", config.model_type):  # These count from the pad token.
        positions -= config.pad_token_id + 1
    return min(tokenizer.model_max_length, positions)


@torch.no_grad()
def resize(model: Any, tokens: int) -> None:
    """A token that is new to the model gets the mean of the others' weights."""
    if (known := len(model.get_input_embeddings().weight)) != tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
        for layer in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
            for weights in layer.parameters():
                weights[known:] = weights[:known].mean(0)


def share_unchanged(base: Any, adapted: Any) -> None:
    """Most adapters leave most weights alone, and those are then held once."""
    theirs = {re.sub(WRAPPERS, "", name): each for name, each in adapted.named_parameters()}
    for name, own in base.named_parameters():
        if name in theirs and own.dtype == theirs[name].dtype and own.equal(theirs[name].cpu()):
            own.data = theirs[name].data


def refuse_too_large(checkpoints: list[Checkpoint], dtype: torch.dtype, device: torch.device) -> None:
    import psutil

    needed = SPARE_MEMORY * dtype.itemsize * sum(each.parameters() for each in checkpoints)
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{' with '.join(map(str, checkpoints))} is too large for memory: it needs {needed / 2**30:,.1f} "
            f"GiB, and {free / 2**30:,.1f} GiB are free; use a larger GPU, or serve it and audit the URL"
        )
