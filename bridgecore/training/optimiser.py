"""The optimiser and its schedule: AdamW, with Muon for the weight matrices if asked."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from bridgecore.settings import Positive, Range, Share, Weight

#: Thinner matrices, such as those that read or write a few features, train better with Adam.
THINNEST_FOR_MUON = 32
#: Orthogonalising a thicker one would cost more than the rest of the step.
THICKEST_FOR_MUON = 768
MOMENTUM = 0.9


@dataclass(frozen=True)
class Optimisation:
    lr: Positive = 1e-3
    muon: bool = False
    weight_decay: Weight = 0.0
    #: The rate climbs for this many steps, then falls linearly to zero over the budget's last
    #: `cooldown` share.
    warmup: Annotated[int, Range(0)] = 50
    cooldown: Share = 0.8
    clip: Positive = 1.0

    def rate(self, index: int, progress: float) -> float:
        warm = min(1.0, (index + 1) / (self.warmup + 1))
        return self.lr * warm * min(1.0, max(0.0, 1 - progress) / max(self.cooldown, 1e-12))


class Optimiser:
    """Written on torch's fused kernel directly: `torch.optim` takes seconds to import its
    compiler, its Muon takes no convolutions, and its state is not plain tensors."""

    def __init__(self, model: nn.Module, settings: Optimisation, dtype: torch.dtype) -> None:
        self.settings, self.dtype = settings, dtype
        self.parameters = dict(model.named_parameters())
        self.matrices = {
            name
            for name, p in self.parameters.items()
            if settings.muon
            and p.ndim > 1
            and THINNEST_FOR_MUON <= min(len(p), p[0].numel()) <= THICKEST_FOR_MUON
        }
        #: Plain tensors, to be saved and restored in place.
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.state[f"mean.{name}"] = torch.zeros_like(parameter)
            if name not in self.matrices:
                self.state[f"square.{name}"] = torch.zeros_like(parameter)
                self.state[f"count.{name}"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, index: int, progress: float) -> None:
        rate = self.settings.rate(index, progress)
        active = {name: p for name, p in self.parameters.items() if p.grad is not None}
        if not active:
            return
        grads = {name: p.grad for name, p in active.items() if p.grad is not None}
        nn.utils.clip_grad_norm_(active.values(), self.settings.clip, foreach=True)
        if decayed := [p for p in active.values() if p.ndim > 1 and self.settings.weight_decay]:
            torch._foreach_mul_(list[Tensor](decayed), 1 - rate * self.settings.weight_decay)
        self._adam({n: g for n, g in grads.items() if n not in self.matrices}, rate)
        self._muon({n: g for n, g in grads.items() if n in self.matrices}, rate)
        for parameter in active.values():
            parameter.grad = None

    def _adam(self, grads: dict[str, Tensor], rate: float) -> None:
        means, squares, counts = (
            [self.state[f"{kind}.{name}"] for name in grads] for kind in ("mean", "square", "count")
        )
        torch._foreach_add_(counts, 1)
        torch._fused_adam_(
            [self.parameters[name] for name in grads],
            list(grads.values()),
            means,
            squares,
            [],
            counts,
            lr=rate,
            beta1=MOMENTUM,
            beta2=0.99,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _muon(self, grads: dict[str, Tensor], rate: float) -> None:
        """Step along the orthogonalised Nesterov momentum, scaled to the size of an Adam step."""
        for name, grad in grads.items():
            mean = self.state[f"mean.{name}"].lerp_(grad, 1 - MOMENTUM)
            # Moving the input channels last is free for channels-last weights.
            update = grad.lerp_(mean, MOMENTUM).movedim(1, -1)
            step = orthogonalised(update.flatten(1), self.dtype)
            size = 0.2 * math.sqrt(max(step.shape))
            self.parameters[name].add_(step.view(update.shape).movedim(-1, 1), alpha=-rate * size)


def orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Push a matrix's singular values towards 1, by Newton–Schulz iteration."""
    wide = len(matrix) <= matrix.shape[1]
    x: Tensor = (matrix / (matrix.norm() + 1e-30)).to(dtype)
    for turn in range(4):
        gram = x @ x.T if wide else x.T @ x
        if turn == 0:  # a tighter bound on the largest value than x's own norm, so one turn fewer
            bound = gram.norm() + 1e-30
            x, gram = x * bound.rsqrt(), gram / bound
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        x = factor @ x if wide else x @ factor
    return x
