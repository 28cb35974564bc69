"""Does bfloat16 cost success? The same attack with each precision of surrogate, paired on the same images.

    python benchmarks/precision.py --source data/cifar10 --surrogates senet.ckpt simplevit.ckpt --victims vgg19.ckpt

A surrogate is also a victim of the others.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import torch

import transfer_bench as tb
from transfer_bench.data.module import ImageData
from transfer_bench.hardware import default_device
from transfer_bench.models.inference import logits_of
from transfer_bench.reporting.comparison import paired
from transfer_bench.reporting.exports import markdown_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--surrogates", nargs="+", required=True)
    parser.add_argument("--victims", nargs="+", default=[])
    parser.add_argument("--attack", default="mi")
    parser.add_argument("--batch_size", type=int, default=50)
    parser.add_argument("--source", required=True)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--budgets", nargs=2, default=["2/255", "8/255"], help="untargeted, then targeted")
    options, device = parser.parse_args(), default_device()
    models = [tb.load_model(name).to(device) for name in options.surrogates + options.victims]
    data = ImageData(options.source, batch_size=options.batch_size, limit=options.images)
    images = data.to_attack.images
    chunks = [(images.floats(rows, device), rows) for rows in map(data.rows, range(data.chunk_count))]
    table: list[list[object]] = [["Surrogate", "Goal", "White-box (%)", "Change", "Transfer (%)", "Change"]]
    for (index, model), targeted in product(enumerate(models[: len(options.surrogates)]), (False, True)):
        hits: dict[str, list[torch.Tensor]] = {"32": [], "bf16": []}
        classes = logits_of(model, chunks[0][0][:1]).shape[1]
        for precision, (clean, rows) in product(hits, chunks):
            labels = torch.tensor(images.labels[rows.start : rows.stop], device=device)
            targets = (labels + classes // 2) % classes if targeted else None
            settings = {"targets": targets, "epsilon": options.budgets[targeted], "steps": options.steps}
            made = tb.attack(options.attack, model, clean, labels, precision=precision, seed=rows.start, **settings)
            guesses = torch.stack([logits_of(judge, made).argmax(1) for judge in models])
            hits[precision].append(100.0 * (guesses == targets if targeted else guesses != labels).cpu())
        exact, rough = (torch.cat(own, 1).double().numpy() for own in hits.values())
        row: list[object] = [Path(model.name).stem, f"{'' if targeted else 'un'}targeted, {options.budgets[targeted]}"]
        for judges in (np.arange(len(models)) == index, np.arange(len(models)) != index):
            row += [f"{exact[judges].mean():.1f}", paired((rough - exact)[judges].mean(0), np.arange(len(images)))]
        table.append(row)
    print(markdown_table(table))


if __name__ == "__main__":
    main()
