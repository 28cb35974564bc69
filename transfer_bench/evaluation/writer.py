"""The callback that keeps a run's folder: it decides what is left to do, and stores each chunk as it ends."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import BaseFileLock
from lightning import Callback, LightningModule, Trainer
from torchvision.transforms.v2.functional import to_pil_image

from .. import team
from ..data.module import Chunk, ImageData
from ..errors import InputError
from ..files import replacing
from ..hardware import device_name
from ..reporting import exports, rates, results
from ..runs import RunFolder
from .module import Outcome, TransferEvaluation


def provenance(device: torch.device, processes: int, data: ImageData) -> dict[str, Any]:
    return {
        **{name: version(name) for name in ("transfer-bench", "torch", "torchvision", "lightning", "timm")},
        "python": platform.python_version(),
        "device": device_name(device),
        "processes": processes,
        "threads": torch.get_num_threads(),
        "source": data.source,
    }


def finish_run(folder: RunFolder, chunks: int) -> None:
    """Write the records and the summary, if every chunk is there and they are not yet written."""
    if folder.finished or folder.missing(chunks):
        return
    seconds = folder.merge(chunks)
    exports.write_csv(rates.summarise(results.read_runs([folder])), folder.path / "summary.csv")
    folder.finish(seconds)


class RunWriter(Callback):
    """`shorter` is a finished run of this one's first chunks, which are then not computed again."""

    def __init__(
        self,
        out: Path,
        module: TransferEvaluation,
        data: ImageData,
        *,
        config: str = "",
        save_images: bool = False,
        shorter: RunFolder | None = None,
    ) -> None:
        if save_images and not module.plan.threat.rounding:
            raise InputError(
                "A PNG holds 8 bits, so save_images needs model.rounding: the files would not be what was scored."
            )
        self.folder, self.module, self.data, self.config = RunFolder(out), module, data, config
        self.save_images, self.shorter = save_images, shorter
        self.lock: BaseFileLock | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.module.settings | {"save_images": self.save_images}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.module.setup(stage)  # Lightning would call it after this
        self.stop_watching = team.watch_neighbour()
        self.data.pending = team.leader_does(lambda: self._open(trainer))
        # Each process compares the folder as it sees it with what it loaded itself.
        seen = self.folder.holds(self.settings)
        if strays := [rank for rank, agrees in enumerate(team.gather(seen)) if not agrees]:
            raise InputError(
                f"Process {strays[0]} does not see this run in {self.folder.path}. All nodes must share that folder,"
                " and have the same data, weights and surrogate precision."
            )

    def _open(self, trainer: Trainer) -> list[int]:
        self.lock = team.sole_writer(self.folder.path)
        here = provenance(trainer.strategy.root_device, trainer.world_size, self.data)
        pending = self.folder.open(self.settings, here, self.config, self.data.chunk_count)
        if not (pending and self.shorter):
            return pending
        ids, count = self.data.to_attack.images.ids, self.shorter.manifest()["settings"]["data"]["images"]
        chunks = map(self.data.rows, range(count // self.data.batch_size))
        self.folder.take_over(self.shorter, [ids[rows.start : rows.stop] for rows in chunks])
        return self.folder.missing(self.data.chunk_count)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        team.exit_on_sigterm()

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Outcome, batch: Chunk, *_: Any, **__: Any
    ) -> None:
        if self.save_images:
            for name, pixels in zip(batch.ids, (outputs.images * 255).round().byte().cpu(), strict=True):
                with replacing(self.folder.path / "images" / f"{name}.png") as scratch:
                    to_pil_image(pixels).save(scratch, format="PNG")
        self.folder.write_chunk(batch.index, outputs.records, outputs.seconds, outputs.probes)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        team.gather(None)
        self.stop_watching()
        team.leader_does(lambda: finish_run(self.folder, self.data.chunk_count))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.lock:
            self.lock.release()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "predict")
