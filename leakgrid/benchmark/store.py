"""Finished stages on disk, one folder each. A folder appears whole, by rename, or not at all."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout

from leakgrid.core.stage import Artifact
from leakgrid.reports.folder import STORE
from leakgrid.utils.errors import InputError
from leakgrid.utils.files import write_durably
from leakgrid.utils.fingerprint import content_digest

FORMAT = 1
TENSORS, INFO, PARTIAL, PROGRESS = "tensors.safetensors", "info.json", ".partial", ".progress"
PARTIAL_FILES = ".*.[0-9]*.partial"
DAMAGE = OSError, UnicodeError, json.JSONDecodeError, KeyError, TypeError

log = logging.getLogger(__name__)


class Store:
    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out / STORE
        self._live: dict[str, Any] = {}
        self._intact: set[str] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer of the results folder. The system frees the lock of a killed process."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self.out} cannot be used as the results folder: {error.strerror}") from error
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.warning("Another run is using %s; waiting for it to finish.", self.out)
            lock.acquire()
        try:
            yield
        finally:
            shutil.rmtree(self.folder / PARTIAL, ignore_errors=True)
            for left in (*self.out.glob(PARTIAL_FILES), *self.out.glob(f"pictures/{PARTIAL_FILES}")):
                left.unlink(missing_ok=True)
            lock.release()

    def __contains__(self, key: str) -> bool:
        """A stage that was damaged on disk counts as missing, and so is redone."""
        if key not in self._intact:
            try:
                header = self._header(key)
                if (written := header["format"]) != FORMAT:
                    raise InputError(f"{self.out} was written by a newer leakgrid (format {written})")
                if self.has_tensors(key) and header["info_sha256"] == _digest(header["info"]):
                    self._intact.add(key)
            except DAMAGE:
                return False
        return key in self._intact

    def has_tensors(self, key: str) -> bool:
        """They are as they were saved."""
        try:
            return self._header(key)["sha256"] == content_digest(self.folder / key / TENSORS)
        except DAMAGE:
            return False

    def info(self, key: str) -> dict[str, Any]:
        return self._header(key)["info"]

    def load(self, key: str) -> Artifact:
        tensors = safetensors.torch.load((self.folder / key / TENSORS).read_bytes())
        return Artifact(tensors, self.info(key), self._live.get(key))

    def tensors_path(self, key: str) -> str:
        """Relative to the results folder."""
        return (self.folder / key / TENSORS).relative_to(self.out).as_posix()

    def progress(self, key: str) -> Path:
        """The folder in which an unfinished stage saves its progress."""
        return self.folder / PROGRESS / key

    def save(self, key: str, artifact: Artifact) -> None:
        tensors = safetensors.torch.save(artifact.tensors)
        digests = {"sha256": hashlib.sha256(tensors).hexdigest(), "info_sha256": _digest(artifact.info)}
        header = {"format": FORMAT, **digests, "info": artifact.info}
        partial = self.folder / PARTIAL
        partial.mkdir(exist_ok=True)
        write_durably(partial / TENSORS, tensors)
        write_durably(partial / INFO, json.dumps(header, allow_nan=False).encode())
        shutil.rmtree(self.folder / key, ignore_errors=True)
        partial.rename(self.folder / key)
        shutil.rmtree(self.progress(key), ignore_errors=True)
        self._live[key] = artifact.live
        self._intact.add(key)

    def _header(self, key: str) -> dict[str, Any]:
        return json.loads((self.folder / key / INFO).read_bytes())


def _digest(info: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(info).encode()).hexdigest()
