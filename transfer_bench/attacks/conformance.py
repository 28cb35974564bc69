"""`tb.check_attack`: the laws that a new attack must keep to be compared fairly."""

import copy
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..models import architectures
from ..models.classifier import Classifier
from ..models.surrogate import Surrogate
from .api import own_autograd
from .building import AttackRef, build_attack
from .plan import Plan
from .threat import Norm, length

BUDGETS: dict[Norm, float] = {"linf": 8 / 255, "l2": 0.5}


def check_attack(attack: AttackRef, **options: Any) -> None:
    """Raise `AssertionError`, listing each broken law, unless the attack keeps them all.

    It runs on a small untrained network, grey and colour, in both norms, for each goal that it serves. The evaluator
    would project a faulty attack back into its budget; this looks at what the attack itself yields.
    """
    built = build_attack(attack, options)[2]
    goals = [goal for goal in (False, True) if all(part.targeted in (None, goal) for part in built.walk())]
    helpers = max(part.helper_counts().start for part in built.walk())
    broken: dict[str, str] = {}
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]), own_autograd(torch.device("cpu")):
        for targeted in goals:
            for channels, (norm, epsilon) in zip((3, 1), BUDGETS.items(), strict=True):
                schedule: dict[str, Any] = {"steps": 1 if built.one_step else 2, "step_size": None, "rounding": False}
                plan = Plan(built, {}, targeted=targeted, epsilon=epsilon, norm=norm, helpers=helpers, **schedule)
                if plan.step_size:  # long strides, so that an attack which never projects overshoots
                    plan.step_size = epsilon
                for law in _broken_laws(plan, channels, helpers):
                    broken.setdefault(law, f"{'targeted' if targeted else 'untargeted'}, {norm}")
    random.setstate(states[0])
    np.random.set_state(states[1])
    if broken:
        raise AssertionError("\n".join(f"{law} ({case})" for law, case in broken.items()))


def _broken_laws(plan: Plan, channels: int, helpers: int) -> list[str]:
    torch.manual_seed(0)
    model = Classifier(architectures.build(architectures.Blueprint("senet", 0.0625, 10, channels, (16, 20))))
    images, labels = torch.randint(-40, 296, (3, channels, 16, 20)).clamp(0, 255) / 255, torch.arange(3)
    surrogate, threat = Surrogate(model, images, "32"), plan.threat
    network = surrogate.classifier

    def run(global_seed: int) -> Tensor:
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(global_seed)
        job = plan.job(images, labels, labels + 3 if threat.targeted else None, [surrogate], [surrogate] * helpers, 0)
        return torch.cat([delta.detach() for _, delta in plan.perturbations(job)])

    def layers() -> list[tuple]:
        return [
            (layer.training, len(layer._forward_hooks), len(layer._forward_pre_hooks), len(layer._backward_hooks))
            for layer in network.modules()
            if "forward" not in vars(layer)
        ]

    for name in list(surrogate.layers_run):  # unfolded from the start, so that reading a layer changes no weight
        surrogate.layer(name)
    before, weights = layers(), copy.deepcopy(network.state_dict())
    first = run(1)
    same_weights = all(map(torch.equal, network.state_dict().values(), weights.values(), strict=False))
    untouched = layers() == before and same_weights
    sizes = length(first) if threat.norm == "l2" else first.abs()
    pixels = images.repeat(plan.steps, 1, 1, 1) + first
    laws = {
        "Budget: a perturbation is too large or NaN. End each step with job.threat.project": sizes.max()
        <= threat.budget * 1.0001,
        "Range: pixels leave 0..1. End each step with job.threat.project": (pixels - 0.5).abs().max() <= 0.50001,
        "Seeding: one seed gives two results. Draw from job.random and job.rng alone": torch.equal(first, run(2)),
        "Model: its weights, mode, hooks or forward were left changed": untouched,
    }
    return [law for law, kept in laws.items() if not kept]
