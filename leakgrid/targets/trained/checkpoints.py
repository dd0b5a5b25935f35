"""What the targets that start from a Hugging Face checkpoint share."""

from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator

from leakgrid.core.target import Target
from leakgrid.language.checkpoint import Checkpoint

FINE_TUNING_RATE = 2e-4
"""The learning rate at which DP-SGD takes the rate that it would for a fresh network of that size."""


class FromCheckpoint(Target):
    checkpoint: Path | str = Field(description="A folder written by save_pretrained, or a name on the Hub.")
    _checkpoint: Checkpoint = PrivateAttr()

    @field_validator("checkpoint")
    @classmethod
    def _folder_or_name(cls, checkpoint: Path | str, info: ValidationInfo) -> Path | str:
        folder = (info.context or {}).get("folder", Path()) / Path(checkpoint).expanduser()
        return folder.resolve() if folder.is_dir() else str(checkpoint)

    def model_post_init(self, context: Any) -> None:
        # A name on the Hub may come to mean other weights. Settled once, so that every worker loads the same.
        place = self.checkpoint
        self._checkpoint = Checkpoint.settled(place) if isinstance(place, str) else Checkpoint(place)

    def settings(self) -> dict[str, Any]:
        revision = self._checkpoint.revision
        return super().settings() | ({"revision": revision} if revision else {})

    @property
    def modified(self) -> float:
        """When its folder last changed, for what a process keeps in memory."""
        files = self.checkpoint.iterdir() if isinstance(self.checkpoint, Path) else []
        return max((file.stat().st_mtime for file in files), default=0)
