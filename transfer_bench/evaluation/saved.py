"""Scoring adversarial images that already exist, ours or another tool's, with no attack."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ..attacks.threat import Threat
from ..data import folders
from ..data.imageset import ImageSet
from ..data.module import ImageData, Scanned
from ..data.names import match_ids
from ..errors import InputError
from ..hardware import default_device
from ..models.classifier import InputSize
from ..models.loading import ModelSpec
from ..runs import RECORD, RunFolder
from .lineup import Lineup
from .scoring import distances, score
from .store import Store
from .targets import Classes


class SavedImages:
    """The files in `folder`, paired by name with the clean images of `data` and checked against the budget."""

    def __init__(self, folder: Path, data: ImageData, threat: Threat) -> None:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        files = folders.image_files(folder, folders.visible_files(folder))
        clean, self.data, self.threat = data.to_attack, data, threat
        saved = folders.from_files(folder, files)
        rows = match_ids(saved.ids, clean.images.ids, str(folder))
        if len(set(rows)) < len(rows):
            raise InputError(f"{folder} has two files for one clean image.")
        order = sorted(range(len(rows)), key=rows.__getitem__)
        if len(rows) < len(clean.images):
            missing = clean.images.ids[min(set(range(len(clean.images))) - set(rows))]
            raise InputError(
                f"{folder} has no image for {missing}. Choose the clean images with data.limit and data.offset."
            )
        self.images: ImageSet = replace(saved.select(order), ids=clean.images.ids).shaped(None, clean.shape[0])
        shape, self.sha256 = self.images.scan()
        if shape != clean.shape:
            raise InputError(
                f"The saved images are {shape[2]}x{shape[1]}, but the clean ones {clean.shape[2]}x{clean.shape[1]}."
            )
        self._check_budget(clean)

    def _check_budget(self, clean: Scanned) -> None:
        order = torch.inf if self.threat.norm == "linf" else 2
        changes = ((self.images.read(row).double() - clean.images.read(row)) / 255 for row in range(len(self.images)))
        sizes = torch.stack([torch.linalg.vector_norm(change, order) for change in changes])
        if over := int((sizes > self.threat.budget * (1 + 1e-6)).sum()):
            raise InputError(
                f"{over} of {len(sizes)} images exceed the budget of {self.threat.budget * 255:.4g}/255."
                f" The worst is {self.images.ids[int(sizes.argmax())]}, at {sizes.max() * 255:.4g}/255."
            )


class Rescoring:
    """The records of saved images on new victims. `origin` is the run of ours that made them, if one did."""

    def __init__(
        self,
        saved: SavedImages,
        victims: Sequence[ModelSpec],
        made_on: Sequence[ModelSpec],
        name: str,
        origin: RunFolder | None,
        input_size: InputSize,
        check_accuracy: bool,
    ) -> None:
        self.saved, self.device = saved, default_device()
        data, store, threat = saved.data, Store(), saved.threat
        scanned = data.to_attack
        example = scanned.images.floats([0], self.device)
        self.lineup = Lineup(made_on, [], victims, input_size, "32", example, store)
        described = self.lineup.describe()
        if origin:
            earlier = origin.manifest()["settings"]
            if earlier["data"]["sha256"] != scanned.sha256:
                raise InputError(f"{data.source} does not hold the clean images that {origin.path} attacked.")
            used = {key: earlier["models"][key] for key in earlier["surrogates"] + earlier["helpers"]}
            records = pd.read_parquet(origin.records, filters=[("step", "==", earlier["steps"][-1])])
            self.known = records.drop_duplicates("image_id").astype({"target": "Int64"})
        else:
            classes = Classes(scanned.images, self.lineup, "file" if threat.targeted else None, None, 0)
            if classes.labels is None:
                raise InputError(f"{data.source} has no labels: give it a folder per class, or a CSV.")
            used = {spec.label: described["models"][spec.label] for spec in made_on}
            earlier = {"attack": name, "options": {}, "recipe": {"Saved": saved.sha256}, "threat": threat.describe()}
            earlier |= {
                "step_size": None,
                "surrogates": list(used),
                "helpers": [],
                "precision": [],
                "steps": [1],
                "seed": 0,
            }
            earlier |= {"data": scanned.describe(), **classes.describe()}
            columns: dict[str, Any] = {
                "label": classes.labels,
                "target": classes.targets,
                "surrogate_prediction": None,
            }
            columns |= {
                "image_id": scanned.images.ids,
                "attack": name,
                "surrogate": " + ".join(used),
                "step": 1,
                "seed": 0,
            }
            self.known = pd.DataFrame(columns | threat.columns() | {"passes": None, "no_gradient": False})
        for key in used.keys() & described["models"].keys():
            if used[key] != json.loads(json.dumps(described["models"][key])) and origin:
                raise InputError(f"{key} is no longer the model that {origin.path} attacked: give this one a `name`.")
        if check_accuracy:
            self.lineup.check_accuracy(scanned, torch.tensor(self.known["label"].to_list()), self.device)
        self.lineup.touched = {model["sha256"] for model in used.values()}
        self.settings: dict[str, Any] = earlier | {
            "victims": described["victims"],
            "models": used | described["models"],
        }
        self.settings |= {"steps": earlier["steps"][-1:], "batch_size": data.batch_size, "probes": []}
        self.settings |= {"save_images": False, "scored_sha256": saved.sha256}

    def records(self, index: int) -> Any:
        data, lineup = self.saved.data, self.lineup
        rows = data.rows(index)
        images, adversarial = (own.floats(rows, self.device) for own in (data.to_attack.images, self.saved.images))
        clean = lineup.clean_predictions(data.to_attack, rows, images)
        part = self.known.iloc[rows.start : rows.stop].astype(object)
        known = part.where(part.notna(), None).filter(RECORD.names).to_dict("list")
        if lineup.sources:
            known["surrogate_prediction"] = lineup.surrogate_logits(data.to_attack, rows, images).argmax(1)
        sizes = distances(images, adversarial, rounded=True)
        return score(lineup, lineup.victim_logits(adversarial), clean, known | sizes)
