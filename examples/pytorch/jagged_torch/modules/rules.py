"""FBGEMM's fused optimizers, as jagged's rules."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from .configs import EmbOptimType, WeightDecayMode
from .options import refuse


class State(NamedTuple):
    key: str
    """In `get_optimizer_state()`."""
    by_row: bool = False


MOMENTS = (State("exp_avg"), State("exp_avg_sq"))
PARTIAL_MOMENTS = (State("exp_avg"), State("exp_avg_sq", by_row=True))

RULES: dict[EmbOptimType, tuple[str, tuple[State, ...]]] = {
    EmbOptimType.EXACT_SGD: ("sgd", ()),
    EmbOptimType.EXACT_ADAGRAD: ("adagrad", (State("sum"),)),
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: ("rowwise_adagrad", (State("sum", by_row=True),)),
    EmbOptimType.ADAM: ("adam", MOMENTS),
    EmbOptimType.PARTIAL_ROWWISE_ADAM: ("partial_rowwise_adam", PARTIAL_MOMENTS),
    EmbOptimType.LAMB: ("lamb", MOMENTS),
    EmbOptimType.PARTIAL_ROWWISE_LAMB: ("partial_rowwise_lamb", PARTIAL_MOMENTS),
    EmbOptimType.LARS_SGD: ("lars", (State("momentum_buffer"),)),
}


def rule_of(optimizer: EmbOptimType) -> tuple[str, tuple[State, ...]]:
    if optimizer not in RULES:
        raise refuse(f"optimizer={optimizer.name}; it has {', '.join(one.name for one in RULES)}")
    return RULES[optimizer]


@dataclass
class OptimizerArgs:
    learning_rate: float
    """A copy, for TorchRec 1.0 to read."""
    stochastic_rounding: bool
    gradient_clipping: bool
    max_gradient: float
    max_norm: float
    eps: float
    momentum: float
    weight_decay: float
    weight_decay_mode: WeightDecayMode
    eta: float
    beta1: float
    beta2: float

    def settings(self, name: str) -> dict[str, Any]:
        """The fields of the binary's RuleSettings."""
        mode, rowwise = WeightDecayMode(self.weight_decay_mode), name == "rowwise_adagrad"
        if mode > WeightDecayMode.DECOUPLE:
            raise refuse(f"weight_decay_mode={mode.name}")
        decays = mode != WeightDecayMode.NONE if rowwise else name not in ("sgd", "adagrad")
        for option, applies in (("weight_decay", decays), ("max_norm", rowwise)):
            if getattr(self, option) and not applies:
                warnings.warn(
                    f"{option} has no effect on {name} with weight_decay_mode={mode.name}, "
                    "as in FBGEMM",
                    stacklevel=1,
                )
        return {
            "name": name,
            "epsilon": self.eps,
            "beta1": self.beta1,
            "beta2": self.beta2,
            "weight_decay": self.weight_decay if decays else 0.0,
            "decoupled": mode == WeightDecayMode.DECOUPLE,
            "momentum": self.momentum,
            "trust": self.eta,
            "stochastic_rounding": self.stochastic_rounding,
            **({"max_gradient": self.max_gradient} if self.gradient_clipping else {}),
            **({"max_norm": self.max_norm} if self.max_norm and rowwise else {}),
        }
