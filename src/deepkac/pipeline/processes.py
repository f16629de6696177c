"""The processes of a data-parallel job.

The job's own process is rank 0, and alone writes results. The other ranks read the run's folder and make
the same call. Rank 0 starts them, unless torchrun or srun has. Lightning's own launcher is not used: it
would replay a whole sweep in each rank, and listen on every network interface.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
from hydra.core.utils import env_override
from omegaconf import DictConfig

from deepkac.core import ranks
from deepkac.core.errors import DeepkacError
from deepkac.pipeline.config import build
from deepkac.pipeline.devices import Devices
from deepkac.pipeline.folder import CONFIG, read_config
from deepkac.pipeline.placement import Place, launched_place
from deepkac.pipeline.terminal import explain


@contextmanager
def leading(folder: Path, trainer: DictConfig, slot: int) -> Iterator[Callable[[], torch.device]]:
    """Start the other ranks, and yield the function that waits for them and returns this rank's device."""
    devices: Devices = build(trainer)
    launched = launched_place(trainer)
    place = launched or Place(0, devices.processes, 0)
    device = devices.device(place.local_rank, slot)
    if place.world == 1:
        yield lambda: _select(device)
        return
    with ExitStack() as stack:
        followers: dict[int, subprocess.Popen[bytes]] = {}
        if launched:
            store = _launched_store(place)
        else:
            loopback = socket.if_indextoname(1)
            stack.enter_context(
                env_override({"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback})
            )
            file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "store"
            store = dist.FileStore(str(file), -1)
        stack.callback(ranks.leave)
        for rank in () if launched else range(1, place.world):
            followers[rank] = stack.enter_context(_follower(file, rank, place.world, slot))

        def connect() -> torch.device:
            store.set("folder", str(folder))
            while not store.check([f"ready{rank}" for rank in followers]):
                _raise_for_failed_rank(store, followers)
                time.sleep(0.02)
            return _join(store, place, device)

        try:
            yield connect
        except RuntimeError as error:
            if not isinstance(error, DeepkacError):  # how a collective says that its peer has gone
                time.sleep(0.2)
                _raise_for_failed_rank(store, followers)
            raise


def follow(place: Place, store: dist.Store | None = None, slot: int = 0) -> None:
    """Be a rank other than 0."""
    from deepkac.core.training import Runtime

    store = store or _launched_store(place)
    try:
        store.set(f"ready{place.rank}", "")
        folder = Path(store.get("folder").decode())
        cfg = read_config(folder / CONFIG)
        devices: Devices = build(cfg.trainer)
        torch.set_num_threads(cfg.trainer.threads)
        device = _join(store, place, devices.device(place.local_rank, slot))
        build(cfg.task, cfg=cfg).compute(Runtime(device=device, checkpoints=devices.checkpoints(folder)))
    except Exception as error:
        store.set("error", f"Rank {place.rank} failed: {explain(error)}")
        raise
    ranks.leave()


@contextmanager
def _follower(store: Path, *numbers: int) -> Iterator[subprocess.Popen[bytes]]:
    words = [sys.executable, "-P", "-m", __name__, str(store), *map(str, numbers)]
    # In a session of its own, Ctrl-C does not reach it: rank 0 decides when all stop.
    with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _raise_for_failed_rank(store: dist.Store, followers: dict[int, subprocess.Popen[bytes]]) -> None:
    if store.check(["error"]):
        raise DeepkacError(store.get("error").decode())
    for rank, process in followers.items():
        if process.poll():
            raise DeepkacError(f"Rank {rank} ended with status {process.returncode}. Was it out of memory?")


def _launched_store(place: Place) -> dist.Store:
    if "MASTER_ADDR" not in os.environ:
        from pytorch_lightning.plugins.environments import SLURMEnvironment

        slurm = SLURMEnvironment()
        os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
    store, _, _ = next(dist.rendezvous("env://", place.rank, place.world))
    return store


def _select(device: torch.device) -> torch.device:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _join(store: dist.Store, place: Place, device: torch.device) -> torch.device:
    backend = "cpu:gloo,cuda:nccl" if _select(device).type == "cuda" else "gloo"
    ranks.join(backend, dist.PrefixStore("group", store), place.rank, place.world)
    return device


def _main() -> None:
    def end_with_rank_zero() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when rank 0 has gone, even by kill -9
        os._exit(1)

    threading.Thread(target=end_with_rank_zero, daemon=True).start()
    sys.path.append(os.getcwd())
    rank, world, slot = map(int, sys.argv[2:])
    try:
        follow(Place(rank, world, rank), dist.FileStore(sys.argv[1], -1), slot)
    except Exception:
        os._exit(1)  # rank 0 reports it


if __name__ == "__main__":
    _main()
