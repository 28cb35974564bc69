"""Figures of images: the gallery, and the grid of Grad-CAM maps."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .figures import panels

GALLERY_ROWS = 6


def _array(row: Any) -> np.ndarray:
    return row["values"].reshape(row["shape"])


def _show(panel: Any, pixels: np.ndarray, heat: np.ndarray | None = None) -> None:
    panel.imshow(pixels.transpose(1, 2, 0).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    if heat is not None:
        frame = (-0.5, pixels.shape[2] - 0.5, pixels.shape[1] - 0.5, -0.5)
        panel.imshow(heat, cmap="jet", alpha=0.5, extent=frame, interpolation="bilinear", vmin=0)
    panel.set(xticks=[], yticks=[])


def gallery(probes: pd.DataFrame) -> Figure:
    """A row for each attack's first run, or for each image if there are few attacks."""
    images = probes[probes["probe"] == "image"]
    runs = images.drop_duplicates("method")["run"][:GALLERY_ROWS]
    chosen = [
        (run, name)
        for run in runs
        for name in images[images["run"] == run]["image_id"].unique()[: max(1, 3 // len(runs))]
    ]
    titles = ["Clean", "Change, amplified", "Adversarial", "Grad-CAM before", "Grad-CAM after"]
    figure, axes = panels(5 * len(chosen), 5, (1.55, 1.6))
    for index, (run, name) in enumerate(chosen):
        own = probes[(probes["run"] == run) & (probes["image_id"] == name)].sort_values("step")
        clean, attacked = (_array(row) for _, row in own[own["probe"] == "image"].iterrows())
        heats: list = [_array(row) for _, row in own[own["probe"] == "attention"].iterrows()] or [None, None]
        change = 0.5 + (attacked - clean) / (2 * max(np.abs(attacked - clean).max(), 1e-9))
        shown = [(clean, None), (change, None), (attacked, None), (clean, heats[0]), (attacked, heats[1])]
        for panel, title, picture in zip(axes[5 * index :], titles, shown, strict=False):
            _show(panel, *picture)
            panel.set_title("" if index else title, fontsize="small")
        axes[5 * index].set_ylabel(own["method"].iloc[0][:24], fontsize="small")
    return figure


def maps(probes: pd.DataFrame) -> Figure:
    """Each clean image under each victim's map."""
    clean = probes[probes["step"] == 0].drop_duplicates(["probe", "image_id", "model"])
    images, heats = clean[clean["probe"] == "image"], clean[clean["probe"] == "map"].set_index(["image_id", "model"])
    models = list(heats.index.unique("model"))
    figure, axes = panels(len(images) * (len(models) + 1), len(models) + 1, (1.8, 1.8))
    for index, panel in enumerate(axes):
        row, column = divmod(index, len(models) + 1)
        picture = images.iloc[row]
        _show(panel, _array(picture), _array(heats.loc[picture["image_id"], models[column - 1]]) if column else None)
        panel.set_title("" if row else ["Image", *models][column], fontsize="small")
    return figure
