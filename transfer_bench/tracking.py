"""Weights & Biases, offline unless asked."""

import os
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger
lazy import requests
lazy import wandb

from .errors import InputError

Mode = Literal["offline", "online", "disabled"]


def check(mode: Mode) -> None:
    """Refuse before any work, where W&B would stop to ask for a key."""
    if mode == "online" and not (os.environ.get("WANDB_API_KEY") or wandb.setup().settings.api_key or _in_netrc()):
        raise InputError("--wandb online needs an account: run `wandb login` first, or leave it offline.")


def _in_netrc() -> bool:
    return bool(requests.utils.get_netrc_auth(wandb.setup().settings.base_url))


def project() -> str:
    return os.environ.get("WANDB_PROJECT", "transfer-bench")


def has_logged(mode: Mode, folder: Path) -> bool:
    """Whether `folder` already has a run that went as far as `mode` asks."""
    return mode == "disabled" or any(folder.glob("wandb/run-*" if mode == "online" else "wandb/*run-*"))


def start(mode: Mode, folder: Path, name: str, job: str, group: str | None, config: dict[str, Any]) -> WandbLogger:
    """A logger whose run starts on first use, with its files in `folder`/wandb."""
    if mode != "online":
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # or W&B sends usage reports even when offline
    os.environ.setdefault("WANDB_SILENT", "true")
    logger = WandbLogger(
        name=name,
        save_dir=folder.resolve(),
        project=project(),
        mode=mode,
        job_type=job,
        group=group,
        config=config,
        settings={"console": "off"},
    )
    logger._wandb_init.pop("anonymous", None)  # Lightning always passes it, and W&B warns that it does nothing
    return logger
