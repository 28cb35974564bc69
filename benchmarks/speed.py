"""MI on ResNet-50 at 224 px: `tb.attack` against torchattacks at its best batch size, interleaved in one run.

    python benchmarks/speed.py --source data/nips2017

Our time is the whole call, including the copying and tuning of the model.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torchattacks
from torch import Tensor

import transfer_bench as tb
from transfer_bench.data.module import ImageData
from transfer_bench.hardware import device_name, native_bfloat16, reuse_freed_memory

EPSILON, STEP = 16 / 255, 2 / 255


def timed(work: Callable[[], Tensor]) -> tuple[float, Tensor]:
    started = time.perf_counter()
    result = work().cpu()
    return time.perf_counter() - started, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, help="ImageNet-class images with labels, such as NIPS 2017's")
    parser.add_argument("--model", default="timm/resnet50.tv_in1k")
    parser.add_argument("--victim", default="timm/densenet121.tv_in1k")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    device, steps = options.device, options.steps
    reuse_freed_memory()  # our attack would turn this on for the whole process, so the peer has it from the start

    data = ImageData(options.source, batch_size=options.images, limit=options.images, size=224)
    images, labels = (data.chunk(0).pixels / 255).to(device), torch.tensor(data.to_attack.images.labels, device=device)
    model, victim = (tb.load_model(name).to(device) for name in (options.model, options.victim))

    def peer(batch: int, count: int = len(images), steps: int = steps) -> Tensor:
        attack = torchattacks.MIFGSM(model, eps=EPSILON, alpha=STEP, steps=steps)
        return torch.cat(
            [attack(*pair) for pair in zip(images[:count].split(batch), labels[:count].split(batch), strict=True)]
        )

    def ours() -> Tensor:
        return tb.attack("mi", model, images, labels, epsilon=EPSILON, step_size=STEP, steps=steps)

    print(f"{device_name(device)}, {torch.get_num_threads()} threads, torch {torch.__version__},", end=" ")
    print(f"{'with' if native_bfloat16(device) else 'no'} native bfloat16")
    sweep = {}
    for batch in (size for size in (1, 2, 4, 8, 16, 32, 64, 128) if size <= len(images)):
        count = min(len(images), max(batch, 8))
        peer(batch, batch, 1)
        sweep[batch] = 2 * count / timed(lambda batch=batch, count=count: peer(batch, count, 2))[0]
    best = max(sweep, key=sweep.__getitem__)
    print("torchattacks by batch size:", ", ".join(f"{batch}: {rate:.1f}" for batch, rate in sweep.items()))

    contenders = {f"torchattacks, batch {best}": lambda: peer(best), "Transfer Bench": ours}
    runs = [{name: timed(work) for name, work in contenders.items()} for _ in range(options.rounds)]
    print("\n| Code | Gradients a second: median (range) | Fools the surrogate | Fools the victim |\n|---|---|---|---|")
    for name in contenders:
        rates, made = [len(images) * steps / run[name][0] for run in runs], runs[-1][name][1].to(device)
        with torch.no_grad():
            fooled = [f"{int((net(made).argmax(1) != labels).sum())}/{len(images)}" for net in (model, victim)]
        print(f"| {name} | {statistics.median(rates):.1f} ({min(rates):.1f}-{max(rates):.1f}) | {' | '.join(fooled)} |")
    ratios = [theirs[0] / own[0] for theirs, own in map(dict.values, runs)]
    print(f"\nRatio: {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f} over {len(ratios)} rounds)")


if __name__ == "__main__":
    main()
