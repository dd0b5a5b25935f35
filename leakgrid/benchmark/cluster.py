"""Run stages on Dask workers: local ones that we start, or those of a cluster that we join.

Data goes to the scheduler, and a worker fetches it when it first needs it. So no disk is shared, and a
worker that dies, or joins late, takes nothing with it and misses nothing.
"""

import gc
import logging
import os
import pickle
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import leakgrid
from leakgrid.benchmark.executor import Executor, perform
from leakgrid.benchmark.loading import DataHandle
from leakgrid.core.data import Data
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.readers.code import OWN, own_modules
from leakgrid.utils.devices import bfloat16_if, has_bfloat16
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import KEYED_MODULES, KEYED_PACKAGES, code_version, package_digest
from leakgrid.utils.keyed_files import keyed_files, unchanged
from leakgrid.utils.progress import progress_in

try:
    import cloudpickle
    import dask.system
    import distributed
except ImportError as error:
    raise InputError("workers need Dask: install leakgrid with its extra `cluster`") from error

SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "100GB",  # Weights travel with their stage.
    "distributed.comm.timeouts.connect": "10s",
    "distributed.deploy.lost-worker-timeout": "1h",  # Or a worker that is slow to restart is lost for good.
    "distributed.nanny.pre-spawn-environ": {},  # Dask's allocator setting slows torch down.
    "distributed.worker.profile.enabled": False,
}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

log = logging.getLogger(__name__)


class Cluster(Executor):
    """Starts or connects on first use, so that a run with nothing left to do starts nothing."""

    def __init__(self, workers: int | None, scheduler: str | None, device: str) -> None:
        super().__init__(device)
        if (workers is None) == (scheduler is None):
            raise InputError("give workers or a scheduler, not both")
        if workers is not None and workers < 1:
            raise InputError(f"workers must be at least 1, not {workers}")
        self._workers, self._scheduler = workers, scheduler
        self._users: dict[str, list[Future]] = {}
        """The stages under way on each data set that the scheduler holds."""
        self._opened = ExitStack()

    def capacity(self) -> int:
        return self._workers or max(1, len(self._connected().nthreads()))

    def submit(
        self, stage: Stage, data: DataHandle, inputs: Mapping[str, Artifact], progress: Path
    ) -> Future[Artifact]:
        # As bytes, which Dask passes on without searching them for tasks.
        if stage.local or (packed := _packed((stage.work, inputs))) is None:
            return super().submit(stage, data, inputs, progress)
        client = self._connected()
        name = f"leakgrid {client.id} {data.digest}"
        self._users = {held: [f for f in users if not f.done()] for held, users in self._users.items()}
        if name not in self._users:
            self._withdraw([held for held, users in self._users.items() if not users])
            client.publish_dataset(cloudpickle.dumps(data.load()), name=name)
            self._users[name] = []
        shared = progress.resolve() if self._workers else None  # Others' workers do not see this disk.
        importable = [package for package in KEYED_PACKAGES if not package.startswith(("__main__", OWN))]
        packages = {package: package_digest(package) for package in importable}
        arguments = packed, name, self.device.type, self.bfloat16, shared, keyed_files(), packages
        future = client.get_executor(pure=False).submit(_work, *arguments)
        self._users[name].append(future)
        return future

    def close(self) -> None:
        with self._opened, suppress(OSError):
            if self._users and self._client.status == "running":
                self._withdraw(list(self._users))

    def _withdraw(self, names: list[str]) -> None:
        for name in names:
            self._client.unpublish_dataset(name)
            del self._users[name]

    @cached_property
    def bfloat16(self) -> bool:
        if self._scheduler is None:
            return has_bfloat16(self.device)
        return all(self._client.run(has_bfloat16, self.device).values())

    def _has_gpu(self) -> bool:
        if self._scheduler is None:
            return super()._has_gpu()
        lacking = [worker for worker, has in self._client.run(torch.cuda.is_available).items() if not has]
        if lacking and self.asked == "cuda":
            raise InputError(f"the device cuda was asked for, but the worker {lacking[0]} has no GPU")
        return not lacking

    def _connected(self) -> "distributed.Client":
        if self._client.status != "running":
            raise ConnectionError("the connection to the scheduler was lost")
        return self._client

    @cached_property
    def _client(self) -> "distributed.Client":
        self._opened.enter_context(dask.config.set(SETTINGS))
        return self._start(self._workers) if self._workers else self._join()

    def _start(self, workers: int) -> "distributed.Client":
        # torch and NumPy read these as they load, and would each take every core in every worker.
        threads = max(1, min(torch.get_num_threads(), dask.system.CPU_COUNT) // workers)
        self._opened.enter_context(patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, str(threads))))
        # Or each worker would run the caller's script again, and wait for ever on the results folder.
        main = sys.modules["__main__"]
        self._opened.enter_context(patch.object(main, "__spec__", ModuleSpec("__main__", None), create=True))
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        self._opened.enter_context(cluster)
        return self._opened.enter_context(distributed.Client(cluster, set_as_default=False))

    def _join(self) -> "distributed.Client":
        # A lost scheduler is reported once, by us, and not as Dask's tracebacks.
        self._opened.enter_context(patch.object(logging.getLogger("distributed.client"), "disabled", True))
        try:
            client = self._opened.enter_context(distributed.Client(self._scheduler, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {self._scheduler!r}: {error}") from error
        if not client.nthreads():
            log.warning("The scheduler has no workers yet; waiting for one.")
            client.wait_for_workers(1)
        # By import name, so that it runs on a worker that lacks leakgrid too.
        versions = client.run(lambda: __import__("leakgrid").__version__, on_error="return")
        for worker, version in versions.items():
            if version != leakgrid.__version__:
                raise InputError(f"the worker {worker} needs leakgrid {leakgrid.__version__}, not: {version}")
        for worker, version in client.run(code_version).items():
            if version[0] != code_version()[0]:
                raise InputError(f"the worker {worker} has another build of leakgrid; install the same one")
        _withdraw_orphans(client)
        return client


def _packed(value: Any) -> bytes | None:
    """None for what cannot leave its process, such as a user's function that holds a connection."""
    # A worker could not import them by name, or would find their files as they are by now.
    for module in (*own_modules(), *filter(None, map(sys.modules.get, KEYED_MODULES))):
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    except Exception:  # Pickling runs the object's own code, which may raise anything.
        return None


def _withdraw_orphans(client: "distributed.Client") -> None:
    """Free the data that killed drivers left on the scheduler."""
    names = [name for name in client.list_datasets() if str(name).startswith("leakgrid ")]
    drivers = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))
    for name in names:
        if name.split()[1] not in drivers:
            client.unpublish_dataset(name)


# What follows runs on the workers.

_ONE_AT_A_TIME = threading.Lock()
"""torch's random generators are global, so two stages in one process would change each other's results."""


@lru_cache(maxsize=2)
def _fetch(name: str) -> Data:
    return pickle.loads(distributed.get_client().get_dataset(name))


def _work(
    stage: bytes,
    data: str,
    device: str,
    bfloat16: bool,
    progress: Path | None,
    files: dict[Path, str],
    packages: dict[str, str],
) -> Artifact:
    here = {path: digest for path, digest in files.items() if path.exists()}  # A stage may need none of them.
    with _ONE_AT_A_TIME, bfloat16_if(bfloat16), progress_in(progress), unchanged(here):
        # Local workers are numbered. Others see the GPUs that they were started with.
        if device == "cuda" and isinstance(number := distributed.get_worker().name, int):
            torch.cuda.set_device(number % torch.cuda.device_count())
        work, inputs = pickle.loads(stage)
        for package in packages.keys() & sys.modules.keys():
            if package_digest(package) != packages[package]:
                raise InputError(f"a worker has other code of {package} than this run; start both afresh")
        try:
            made = perform(work, Context(_fetch(data), inputs, torch.device(device)))
            return made if _packed(made.live) else replace(made, live=None)
        finally:
            if device == "cuda":  # Other workers may share this GPU.
                gc.collect()
                torch.cuda.empty_cache()
