"""Time and peak memory of `predict` on image files, for n images and for ten times as many.

python benchmarks/memory.py --images 100
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

COMMAND = "predict --model.attack mi --model.steps 2 --model.surrogate timm/resnet18.a1_in1k --data.batch_size 10"


def measure(source: Path, images: int) -> tuple[float, float]:
    """Seconds from start to exit, and peak memory in MiB."""
    flags = ["--data.source", source, "--data.limit", str(images), "--save_images", "true"]
    command = [sys.executable, "-m", "transfer_bench", *COMMAND.split(), *flags, "--out", source.parent / str(images)]
    started = time.perf_counter()
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"The run failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--size", type=int, default=96)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "images")).mkdir()
        rng = np.random.default_rng(0)
        for index in range(10 * options.images):
            colours = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
            colours.resize((options.size, options.size)).save(source / f"{index:06d}.png")
        counts = (1, options.images, 10 * options.images)
        (start_up, _), (short, low), (long, high) = (measure(source, count) for count in counts)
    print(f"{counts[1]} images: {short:.0f} s, {low:.0f} MiB. {counts[2]} images: {long:.0f} s, {high:.0f} MiB.")
    print(f"After {start_up:.0f} s of start-up: {(long - start_up) / (short - start_up):.1f} times the time,", end=" ")
    print(f"{high / low - 1:+.1%} peak memory.")


if __name__ == "__main__":
    main()
