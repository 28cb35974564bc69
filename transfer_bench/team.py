"""How the processes of one run agree, wait for each other and stop together."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from filelock import BaseFileLock, FileLock, Timeout

from .errors import InputError


def _alone() -> bool:
    return not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1


@cache
def _group(purpose: str, world: Any) -> Any:
    """Lightning's own group gives up after 30 minutes, and one chunk can take longer."""
    return dist.new_group(backend="gloo", timeout=timedelta(days=20))


def gather[T](value: T) -> list[T]:
    """Every process's `value`, by rank. It returns once all have called it."""
    if _alone():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value, group=_group("talk", dist.group.WORLD))
    return values


def leader_does[T](task: Callable[[], T]) -> T:
    """Run `task` on rank 0. Every process gets its result, or its refusal."""
    if _alone():
        return task()
    outcome: Any = None
    if dist.get_rank() == 0:
        try:
            outcome = task()
        except InputError as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def watch_neighbour() -> Callable[[], None]:
    """End this process if the next rank dies, so that one failure ends all. Returns the call that stops watching."""
    if _alone():
        return lambda: None
    group, rank, ranks = _group("watch", dist.group.WORLD), dist.get_rank(), dist.get_world_size()

    def watch() -> None:
        try:
            dist.recv(torch.zeros(1), (rank + 1) % ranks, group)
        except RuntimeError:
            time.sleep(1)  # a signal that reached this process too sets the exit status first
            print(f"error: process {(rank + 1) % ranks} stopped. The same command resumes the run.", file=sys.stderr)
            os._exit(1)

    def stop() -> None:
        dist.send(torch.zeros(1), (rank - 1) % ranks, group)
        thread.join()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return stop


def exit_on_sigterm() -> None:
    """Replace Lightning's handler, which `predict` ignores and after which `fit` exits with status 0."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def sole_writer(folder: Path) -> BaseFileLock:
    """Lock `folder` until the result is released or the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
    return lock
