"""Transfer Bench: how well do adversarial images made on one classifier fool others?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .attacks.api import attack
    from .attacks.conformance import check_attack
    from .errors import InputError
    from .models.classifier import Classifier, Ensemble
    from .models.loading import load_model
    from .reporting.results import load_results

__all__ = ["Classifier", "Ensemble", "InputError", "attack", "check_attack", "load_model", "load_results"]

# Imported on first use, so that `transfer-bench --help` does not wait for torch.
_HOMES = {
    "Classifier": ".models.classifier",
    "Ensemble": ".models.classifier",
    "InputError": ".errors",
    "attack": ".attacks.api",
    "check_attack": ".attacks.conformance",
    "load_model": ".models.loading",
    "load_results": ".reporting.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
