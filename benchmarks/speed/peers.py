"""The peers' attacks behind one signature, set to spend the passes that ours do."""

import copy
from collections.abc import Callable

import foolbox
import torch
import torchattack
import torchattacks
from torch import Tensor

from transfer_bench import Classifier
from transfer_bench.attacks.plan import Plan
from transfer_bench.models.surrogate import Surrogate

Attack = Callable[[Tensor, Tensor], Tensor]

EPSILON = 16 / 255
USUAL_BATCH = 32

# Each library's class for an attack of ours, with any settings of its own. Hooks name layers of a ResNet-18.
TORCHATTACKS = {
    "fgsm": ("FGSM", {}),
    "bim": ("BIM", {}),
    "pgd": ("PGD", {}),
    "mi": ("MIFGSM", {}),
    "ni": ("NIFGSM", {}),
    "di": ("DIFGSM", {"decay": 1.0, "diversity_prob": 0.7}),
    "ti": ("TIFGSM", {"decay": 1.0, "diversity_prob": 0.0}),
    "dtmi": ("TIFGSM", {"decay": 1.0, "diversity_prob": 0.7, "len_kernel": 5}),
    "si": ("SINIFGSM", {}),
    "vmi": ("VMIFGSM", {"N": 20}),
}
TORCHATTACK = {
    "fgsm": ("FGSM", {}),
    "pgd": ("PGD", {}),
    "mi": ("MIFGSM", {}),
    "ni": ("NIFGSM", {}),
    "di": ("DIFGSM", {"diversity_prob": 0.7}),
    "ti": ("TIFGSM", {}),
    "si": ("SINIFGSM", {"m": 5}),
    "vmi": ("VMIFGSM", {"n": 20}),
    "admix": ("Admix", {}),
    "bsr": ("BSR", {}),
    "sgm": ("SGM", {"hook_cfg": "resnet18"}),
    "bpa": ("BPA", {"hook_cfg": "resnet18"}),
    "fia": ("FIA", {"feature_layer_cfg": "layer2"}),
}
FOOLBOX = {"bim": "LinfBasicIterativeAttack", "pgd": "LinfPGD", "mi": "LinfMomentumIterativeFastGradientMethod"}


def _frozen(model: Classifier) -> Classifier:
    """Some peers would compute the weights' gradients too, and some leave hooks in the model."""
    return copy.deepcopy(model).requires_grad_(False)


def peers(name: str, model: Classifier, steps: int, device: torch.device) -> dict[str, Attack]:
    """Every library that has the attack."""
    found: dict[str, Attack] = {}
    schedule = {"eps": EPSILON} | ({} if name == "fgsm" else {"steps": steps, "alpha": EPSILON / steps})
    if name in TORCHATTACKS:
        kind, own = TORCHATTACKS[name]
        found["torchattacks"] = getattr(torchattacks, kind)(_frozen(model), **schedule, **own)
    if name == "cw":
        found["torchattacks"] = torchattacks.CW(_frozen(model), steps=steps)
    if name == "jsma":  # which aims at the next of ten classes, and changes two of 3,072 values a step
        found["torchattacks"] = torchattacks.JSMA(_frozen(model), gamma=(2 * steps - 1) / 3072)
    if name in TORCHATTACK:
        (kind, own), network = TORCHATTACK[name], _frozen(model)
        found["torchattack"] = getattr(torchattack, kind)(network.module, network.prepare, device, **schedule, **own)
    if name in FOOLBOX:
        wrapped = foolbox.PyTorchModel(_frozen(model), bounds=(0, 1), device=device)
        attack = getattr(foolbox.attacks, FOOLBOX[name])(steps=steps, rel_stepsize=1 / steps)
        found["foolbox"] = lambda images, labels: attack.run(wrapped, images, labels, epsilon=EPSILON)
    return found


def plain(plan: Plan, model: Classifier, example: Tensor, helpers: int) -> Attack:
    """Our recipe on the model as it was loaded, in float32."""
    surrogates = [Surrogate(model, example, None) for _ in range(1 + helpers)]

    def attack(images: Tensor, labels: Tensor) -> Tensor:
        targets = (labels + 1) % surrogates[0].classes if plan.threat.targeted else None
        return images + plan.final(plan.job(images, labels, targets, surrogates[:1], surrogates[1:], 0))

    return attack


def in_batches(attack: Attack, batch: int, images: Tensor, labels: Tensor) -> Tensor:
    return torch.cat([attack(*pair).detach() for pair in zip(images.split(batch), labels.split(batch), strict=True)])
