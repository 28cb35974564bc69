"""From a chunk's adversarial images to its records."""

from typing import Any

import pyarrow as pa
from torch import Tensor
from torchmetrics.functional.image import structural_similarity_index_measure

from ..attacks.threat import length
from ..runs import RECORD
from .lineup import Lineup

SSIM_WINDOW = 11


def distances(images: Tensor, adversarial: Tensor, *, rounded: bool) -> dict[str, Any]:
    change = adversarial.cpu().double() - images.cpu().double()
    if rounded:  # without float32's error, so that 8/255 is recorded as 8/255
        change = (change * 255).round() / 255
    ssim = None
    if min(images.shape[2:]) >= SSIM_WINDOW:
        values: Any = structural_similarity_index_measure(adversarial, images, data_range=1.0, reduction="none")
        ssim = [round(value, 4) for value in values.tolist()]
    return {"linf": change.abs().amax((1, 2, 3)), "l2": length(change).flatten(), "ssim": ssim}


def score(lineup: Lineup, logits: dict[str, Tensor], clean: dict[str, Tensor], known: dict[str, Any]) -> pa.Table:
    """A row for each victim and image. `known` has the other columns, as one value or one for each image."""
    tables = []
    for victim, own in logits.items():
        sha256 = lineup.sha256[victim]
        verdict = {
            "victim": victim,
            "victim_sha256": sha256,
            "white_box": sha256 in lineup.touched,
            "clean_prediction": clean[victim],
            "prediction": own.argmax(1),
        }
        columns = {key: _column(value, len(own)) for key, value in (known | verdict).items()}
        tables.append(pa.table(columns, schema=RECORD))
    return pa.concat_tables(tables)


def _column(value: Any, rows: int) -> list:
    return value.tolist() if isinstance(value, Tensor) else value if isinstance(value, list) else [value] * rows
