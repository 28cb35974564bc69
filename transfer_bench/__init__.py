"""Transfer Bench: how well do adversarial images made on one classifier fool others?"""

# Lazy, so that `transfer-bench --help` does not wait for torch.
lazy from .attacks.api import attack
lazy from .attacks.conformance import check_attack
lazy from .errors import InputError
lazy from .models.classifier import Classifier, Ensemble
lazy from .models.loading import load_model
lazy from .reporting.results import load_results

__all__ = ["Classifier", "Ensemble", "InputError", "attack", "check_attack", "load_model", "load_results"]
