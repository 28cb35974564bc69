"""Does bfloat16 cost success? The same attack with each precision of surrogate, paired on the same images.

    python benchmarks/precision.py --source data/cifar10 checkpoints/cifar10-small/{senet,simplevit,vgg19}.ckpt

The last model is the victim of the others. With no native bfloat16, products are computed as such hardware does:
from bfloat16 values, summed in float32 and rounded once.
"""

import argparse
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_any_only, tree_map_only

import transfer_bench as tb
from transfer_bench.data.module import ImageData
from transfer_bench.hardware import default_device, native_bfloat16
from transfer_bench.models.inference import logits_of
from transfer_bench.reporting.comparison import paired
from transfer_bench.reporting.exports import markdown_table


class EmulatedProducts(TorchDispatchMode):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = operator.__name__.partition(".")[0] in ("convolution", "convolution_backward", "mm", "addmm")
        if not is_product or not tree_any_only(torch.Tensor, lambda value: value.dtype == torch.bfloat16, args):
            return operator(*args, **kwargs or {})
        result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--source", required=True)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--budgets", nargs=2, default=["2/255", "8/255"], help="untargeted, then targeted")
    options, device = parser.parse_args(), default_device()
    *surrogates, victim = (tb.load_model(name).to(device) for name in options.models)
    data = ImageData(options.source, batch_size=50, limit=options.images)
    images, arithmetic = data.to_attack.images, nullcontext if native_bfloat16(device) else EmulatedProducts
    table: list[list[object]] = [["Surrogate", "Goal", "Model fooled", "float32 (%)", "bfloat16 less float32"]]
    for model, targeted in product(surrogates, (False, True)):
        hits: dict[str, list[torch.Tensor]] = {"32": [], "bf16": []}
        for precision, rows in product(hits, map(data.rows, range(data.chunk_count))):
            labels = torch.tensor(images.labels[rows.start : rows.stop], device=device)
            targets = (labels + 1) % len(model.class_names or ()) if targeted else None
            settings = {"targets": targets, "epsilon": options.budgets[targeted], "steps": options.steps}
            with arithmetic():
                made = tb.attack("mi", model, images.floats(rows, device), labels, precision=precision, **settings)
            classes = torch.stack([logits_of(judge, made).argmax(1) for judge in (model, victim)])
            hits[precision].append(100.0 * (classes == targets if targeted else classes != labels).cpu())
        goal = f"{'targeted' if targeted else 'untargeted'}, {options.budgets[targeted]}"
        for judge, exact, rough in zip((model, victim), *(torch.cat(own, 1) for own in hits.values()), strict=True):
            difference = paired((rough - exact).double().numpy(), np.arange(len(exact)))
            table.append([Path(model.name).stem, goal, Path(judge.name).stem, f"{exact.mean():.1f}", difference])
    print(markdown_table(table))


if __name__ == "__main__":
    main()
