"""The processes of a data-parallel job.

The job's own process is rank 0, and alone writes results. The other ranks read the run's folder and make
the same call. Rank 0 starts them, unless torchrun or srun has. Lightning's own launcher is not used: it
would replay a whole sweep in each rank, and listen on every network interface.
"""

import functools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from omegaconf import DictConfig
lazy import torch
lazy import torch.distributed as dist

from deepkac.core.errors import DeepkacError
from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.pipeline.config import build
from deepkac.pipeline.devices import Devices
from deepkac.pipeline.folder import RunFolder
from deepkac.pipeline.run.observers import callbacks_of
from deepkac.pipeline.run.placement import Place, launched_place
from deepkac.pipeline.terminal import explain
lazy from deepkac.core import ranks
lazy from deepkac.core.training.stepped import Runtime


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
            store = _launched_store(place, folder)
        else:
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


@contextmanager
def dismissing_ranks(place: Place, folder: Path) -> Iterator[None]:
    """If rank 0 ends before any work, as on a finished run, the launcher's other ranks must not wait."""
    store = _launched_store(place, folder)
    try:
        yield
    finally:
        if not store.check(["folder"]):
            store.set("folder", "")
        elif place.slurm_step:
            _meeting_file(place, folder).unlink()


def follow_launcher(place: Place, folder: Path) -> None:
    """Be a rank other than 0, started by torchrun or srun. Rank 0 reports how the job ended."""
    with StopRequest().listening():
        _follow(place, _launched_store(place, folder))


def _follow(place: Place, store: dist.Store, slot: int = 0) -> None:
    try:
        store.set(f"ready{place.rank}", "")
        if not (path := store.get("folder").decode()):
            return
        folder = RunFolder.open(Path(path))
        cfg = folder.cfg
        devices: Devices = build(cfg.trainer)
        torch.set_num_threads(cfg.trainer.threads)
        device = _join(store, place, devices.device(place.local_rank, slot))
        task = build(cfg.task, cfg=cfg)
        with folder.workplace():
            checkpoints = devices.checkpoints(folder.path)
            task.compute(Runtime(device=device, callbacks=callbacks_of(cfg), checkpoints=checkpoints))
    except Interrupted:
        pass  # were this rank to fail, a launcher would kill rank 0 before that has recorded the stop
    except Exception as error:
        store.set("error", f"Rank {place.rank} failed: {explain(error)}")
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


@functools.cache
def _launched_store(place: Place, folder: Path) -> dist.Store:
    """The ranks of an srun meet through a file, because any port could be another step's."""
    if place.slurm_step:
        return dist.FileStore(str(_meeting_file(place, folder)), -1)
    store, _, _ = next(dist.rendezvous("env://", place.rank, place.world))
    return store


def _meeting_file(place: Place, folder: Path) -> Path:
    return folder / f".ranks-{place.slurm_step}"


def _select(device: torch.device) -> torch.device:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _join(store: dist.Store, place: Place, device: torch.device) -> torch.device:
    backend = "cpu:gloo,cuda:nccl" if _select(device).type == "cuda" else "gloo"
    if place.on_one_machine:
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    ranks.join(backend, dist.PrefixStore("group", store), place.rank, place.world)
    return device


def _main() -> None:
    def end_with_rank_zero() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when rank 0 has gone, even by kill -9
        os._exit(1)

    for signum in (signal.SIGTERM, signal.SIGUSR2):  # Slurm signals all processes, but rank 0 decides
        signal.signal(signum, signal.SIG_IGN)
    threading.Thread(target=end_with_rank_zero, daemon=True).start()
    sys.path.append(os.getcwd())
    rank, world, slot = map(int, sys.argv[2:])
    _follow(Place(rank, world, rank), dist.FileStore(sys.argv[1], -1), slot)
    os._exit(0)


if __name__ == "__main__":
    _main()
