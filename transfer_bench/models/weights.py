"""Reading weight files without running any code from them."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import InputError, blaming
from ..files import digest, replacing


def locate(source: str) -> Path:
    """The file at a path or URL. A download enters the cache only once it has been read as weights."""
    if not source.startswith(("https://", "http://")):
        return Path(source).expanduser()
    suffix = ".safetensors" if urlparse(source).path.endswith(".safetensors") else ".pth"
    cached = Path(torch.hub.get_dir()) / "checkpoints" / f"{digest(source)[:16]}{suffix}"
    if not cached.exists():
        with replacing(cached) as scratch:
            with blaming(f"Cannot download {source}"):
                torch.hub.download_url_to_file(source, str(scratch))
            read(scratch, source)
    return cached


def read(path: Path, source: str | None = None) -> Any:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}.")
    name = source or str(path)
    with blaming(f"{name} is not a whole weights file (a cut-off download, or a web page?)"):
        if name.partition("?")[0].endswith(".safetensors"):
            return safetensors.torch.load_file(path)
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{name} is not a file of plain weights: it is a web page, a damaged download, or holds Python objects"
                " that would run code when loaded. Save the model with torch.save(model.state_dict(), path)."
            ) from error


def load_into(module: nn.Module, stored: Any, path: Path) -> None:
    """Load every weight strictly, seeing through the wrappers of DataParallel, torch.compile and Lightning."""
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(stored, Mapping) and isinstance(stored.get(key), Mapping):
            stored = stored[key]
    if not isinstance(stored, Mapping) or not stored or not all(isinstance(v, Tensor) for v in stored.values()):
        raise InputError(f"{path} holds no state dict.")
    wanted = module.state_dict().keys()
    while not wanted & stored.keys() and len({key.partition(".")[:2] for key in stored}) == 1 and "." in min(stored):
        stored = {key.partition(".")[2]: value for key, value in stored.items()}
    with blaming(f"{path} does not fit {type(module).__name__}"):
        module.load_state_dict(stored, strict=True)
