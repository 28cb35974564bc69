"""The run folder: what it holds, and how it is written so that a run can stop at any moment."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .errors import InputError, blaming, differences
from .files import SCRATCH, replacing, write_text

FORMAT = 1

RECORD = pa.schema(
    {
        "image_id": pa.string(),
        "attack": pa.string(),
        "surrogate": pa.string(),
        "victim": pa.string(),
        "step": pa.int64(),
        "label": pa.int64(),
        "target": pa.int64(),
        "clean_prediction": pa.int64(),
        "prediction": pa.int64(),
        "linf": pa.float64(),
        "l2": pa.float64(),
        "ssim": pa.float64(),
        "white_box": pa.bool_(),
        "surrogate_prediction": pa.int64(),
        "no_gradient": pa.bool_(),
        "passes": pa.float64(),
        "victim_sha256": pa.string(),
        "targeted": pa.bool_(),
        "norm": pa.string(),
        "epsilon": pa.float64(),
        "budget": pa.float64(),
        "rounded": pa.bool_(),
        "seed": pa.int64(),
    }
)

PROBE = pa.schema(
    {
        "probe": pa.string(),
        "image_id": pa.string(),
        "step": pa.int64(),
        "model": pa.string(),
        "shape": pa.list_(pa.int64()),
        "values": pa.list_(pa.float32()),
    }
)


class RunFolder:
    """`run.json` says what the run is, and whether it has finished. Until it has, records wait in `chunks/`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_path, self.records, self.chunks = path / "run.json", path / "records.parquet", path / "chunks"
        self.probes = path / "probes.parquet"

    def manifest(self) -> dict[str, Any]:
        with blaming(f"Cannot read {self.manifest_path}"):
            manifest = json.loads(self.manifest_path.read_text("utf-8"))
            if manifest["format"] > FORMAT:
                raise InputError(f"{self.path} has format {manifest['format']}. Upgrade Transfer Bench to read it.")
        return manifest

    @property
    def finished(self) -> bool:
        return self.manifest_path.exists() and self.manifest()["finished"]

    def _chunk(self, index: int, suffix: str = ".parquet") -> Path:
        return self.chunks / f"{index:07d}{suffix}"

    def _changes(self, settings: dict[str, Any]) -> list[str]:
        return differences(self.manifest()["settings"], json.loads(json.dumps(settings)))

    def holds(self, settings: dict[str, Any]) -> bool:
        return self.manifest_path.exists() and not self._changes(settings)

    def check(self, settings: dict[str, Any]) -> None:
        """Refuse to mix these settings' results with anything that the folder already holds."""
        if not self.manifest_path.exists():
            ours = ("config.yaml", "records.parquet", "summary.csv", "images", "chunks")
            if taken := [name for name in ours if (self.path / name).exists()]:
                raise InputError(f"{self.path} has its own {taken[0]}, and is not a run folder. Choose another --out.")
        elif (self.finished or any(self.chunks.glob("*.parquet"))) and (changed := self._changes(settings)):
            raise InputError(f"{self.path} holds another run: {'; '.join(changed[:4])}. Choose another --out.")

    def open(self, settings: dict[str, Any], provenance: dict[str, Any], config: str, chunks: int) -> list[int]:
        """Start or resume the run, and return the chunks still to do. The caller holds the folder's lock."""
        self.check(settings)
        if self.finished:
            shutil.rmtree(self.chunks, ignore_errors=True)
            return []
        pending = self.missing(chunks)
        earlier = self.manifest()["provenance"] if len(pending) < chunks else []
        leftovers = (self.path.glob(SCRATCH), self.chunks.glob(SCRATCH), (self.path / "images").rglob(SCRATCH))
        for scratch in list(chain(*leftovers)):
            scratch.unlink()
        if not earlier:  # pictures from a first chunk that never finished may belong to other settings
            shutil.rmtree(self.path / "images", ignore_errors=True)
        known = earlier if provenance in earlier else [*earlier, provenance]
        self._write_manifest({"format": FORMAT, "finished": False, "settings": settings, "provenance": known})
        write_text(self.path / "config.yaml", config)
        return pending

    def take_over(self, shorter: RunFolder, chunks: Sequence[Sequence[str]]) -> None:
        """Fill the first chunks from a finished run of just those. `chunks` has each one's image ids."""
        ours, theirs = self.manifest(), shorter.manifest()
        others = [entry for entry in theirs["provenance"] if entry not in ours["provenance"]]
        with blaming(f"Cannot read {shorter.path}; delete it and run again"):
            records = pq.read_table(shorter.records)
            probes = pq.read_table(shorter.probes) if theirs["settings"]["probes"] else None
        self._write_manifest(ours | {"provenance": ours["provenance"] + others})
        seconds = [total / len(chunks) for total in theirs["seconds"]]
        for index in self.missing(len(chunks)):
            own = pc.field("image_id").isin(chunks[index])
            self.write_chunk(index, records.filter(own), seconds, None if probes is None else probes.filter(own))

    def missing(self, chunks: int) -> list[int]:
        return [index for index in range(chunks) if not self._chunk(index).exists()]

    def write_chunk(self, index: int, records: pa.Table, seconds: Sequence[float], probes: pa.Table | None) -> None:
        """`seconds` is the attack's time up to each scored step. It stays out of the records, which must repeat."""
        if probes is not None:
            with replacing(self._chunk(index, ".probes")) as scratch:
                pq.write_table(probes, scratch)
        with replacing(self._chunk(index)) as scratch:  # last, as this file marks the chunk done
            pq.write_table(records.replace_schema_metadata({"seconds": json.dumps(list(seconds))}), scratch)

    def merge(self, chunks: int) -> list[float]:
        """Join the chunks' files. Returns their total seconds."""
        paths = [self._chunk(index) for index in range(chunks)]
        _join(paths, self.records, RECORD)
        if self.manifest()["settings"]["probes"]:
            _join([self._chunk(index, ".probes") for index in range(chunks)], self.probes, PROBE)
        seconds = (json.loads(pq.read_schema(path).metadata[b"seconds"]) for path in paths)
        return [round(sum(column), 3) for column in zip(*seconds, strict=True)]

    def finish(self, seconds: list[float]) -> None:
        self._write_manifest(self.manifest() | {"finished": True, "seconds": seconds})
        shutil.rmtree(self.chunks)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        write_text(self.manifest_path, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def image_counts(parent: Path) -> set[int]:
    """How many images the runs in `parent` have. One that cannot be read is passed over."""
    counts = set()
    for path in parent.glob("*/run.json"):
        with suppress(InputError):
            counts.add(RunFolder(path.parent).manifest()["settings"]["data"]["images"])
    return counts


def _join(parts: list[Path], whole: Path, schema: pa.Schema) -> None:
    """A few hundred files at a time, so that memory stays flat."""
    with replacing(whole) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
        for start in range(0, len(parts), 256):
            tables = []
            for part in parts[start : start + 256]:
                with blaming(f"{part} is damaged; delete it and run again"):
                    tables.append(pq.read_table(part))
            writer.write_table(pa.concat_tables(tables).replace_schema_metadata())
