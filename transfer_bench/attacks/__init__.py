"""Attacks: one loop, small parts and named recipes. Nothing here imports Lightning or sees a victim."""

from .job import Job
from .loop import Iterative, OneStep
from .objectives import CrossEntropy, Logit, OnLogits
from .parts import Attack, Canvas, Objective, Patch, Rule, View
from .rules import Momentum, Smooth

__all__ = [
    "Attack",
    "Canvas",
    "CrossEntropy",
    "Iterative",
    "Job",
    "Logit",
    "Momentum",
    "Objective",
    "OnLogits",
    "OneStep",
    "Patch",
    "Rule",
    "Smooth",
    "View",
]
