"""Many images in one file: IDX, and Parquet shards in the Hugging Face layout."""

import gzip
import io
import json
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from ..errors import InputError, blaming
from .imageset import ImageSet, decode, from_array
from .tables import HEADERS, plain_header


def from_idx(images: Path, split: str, first_label: int) -> ImageSet:
    labels = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    pixels, classes = _read_idx(images, 3), _read_idx(labels, 1)
    if len(pixels) != len(classes):
        raise InputError(f"{images} has {len(pixels)} images, but {labels} has {len(classes)} labels.")
    return from_array(pixels, (classes.astype(int) - first_label).tolist(), split)


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    with blaming(f"Cannot read {path} as IDX"):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if data[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it is not an array of bytes with {dimensions} dimension(s)")
        shape = np.frombuffer(data, ">u4", count=dimensions, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions).reshape(shape.tolist())


def from_parquet(shards: list[Path], split: str, first_label: int) -> ImageSet:
    """Labels are read at once; images stream, a row group at a time."""
    places: list[tuple[Path, str, int, int]] = []
    labels: list = []
    for shard in shards:
        with blaming(f"Cannot read {shard} as Parquet"), pq.ParquetFile(shard) as file:
            schema = file.schema_arrow
            column = next((f.name for f in schema if pa.types.is_struct(f.type) and "bytes" in f.type.names), None)
            if column is None:
                raise InputError(f"{shard} has no image column, a struct with `bytes`.")
            for group in range(file.num_row_groups):
                places += [(shard, column, group, row) for row in range(file.metadata.row_group(group).num_rows)]
            label = next(
                (name for header in HEADERS["label"] for name in schema.names if plain_header(name) == header), None
            )
            labels += file.read([label])[label].to_pylist() if label else [None] * file.metadata.num_rows
            features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    missing = [value in (None, -1) for value in labels]  # -1 marks a split whose labels are withheld
    if any(missing) and not all(missing):
        raise InputError(f"{places[missing.index(True)][0]} has images without a label, though others have one.")

    labels = [value - first_label if isinstance(value, int) else value for value in labels]

    @lru_cache(maxsize=1)
    def row_group(shard: Path, column: str, group: int) -> pa.ChunkedArray:
        with blaming(f"Cannot read {shard} as Parquet"), pq.ParquetFile(shard) as file:
            return file.read_row_group(group, [column])[column]

    def read(index: int) -> Tensor:
        shard, column, group, row = places[index]
        return decode(io.BytesIO(row_group(shard, column, group)[row]["bytes"].as_py()), f"{ids[index]} in {shard}")

    ids = [f"{split}-{index:05d}" for index in range(len(places))]
    return ImageSet(ids, read, None if all(missing) else labels, class_names=features.get(label, {}).get("names"))
