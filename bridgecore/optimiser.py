"""The optimiser and its schedule: AdamW, with Muon for the weight matrices if asked."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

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
    """Written on torch's functional Adam: its optimiser classes take seconds to import the
    compiler, its Muon takes no convolutions, and their state is not plain tensors."""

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
        adam(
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
            fused=True,
            amsgrad=False,
            maximize=False,
        )

    def _muon(self, grads: dict[str, Tensor], rate: float) -> None:
        """Step along the orthogonalised Nesterov momentum, scaled to the size of an Adam step."""
        alike: dict[torch.Size, list[str]] = {}
        for name, grad in grads.items():
            alike.setdefault(grad.shape, []).append(name)
        for names in alike.values():  # matrices of one shape share their kernels
            means, updates = [self.state[f"mean.{n}"] for n in names], [grads[n] for n in names]
            torch._foreach_lerp_(means, updates, 1 - MOMENTUM)
            torch._foreach_lerp_(updates, means, MOMENTUM)
            # Moving the input channels last is free for channels-last weights.
            stack = torch.stack([update.movedim(1, -1) for update in updates])
            steps = orthogonalised(stack.flatten(2), self.dtype)
            torch._foreach_add_(
                [self.parameters[name] for name in names],
                steps.float().view(stack.shape).movedim(-1, 2).unbind(),
                alpha=-rate * 0.2 * math.sqrt(max(steps.shape[1:])),
            )


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of (B, M, N) matrices towards 1, by Newton–Schulz iteration."""
    wide = matrices.shape[1] <= matrices.shape[2]
    x: Tensor = (matrices / _size(matrices)).to(dtype)
    for turn in range(4):
        gram = x @ x.mT if wide else x.mT @ x
        if turn == 0:  # a tighter bound on the largest value than x's own norm, so one turn fewer
            bound = _size(gram)
            x, gram = x * bound.rsqrt(), gram / bound
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        x = factor @ x if wide else x @ factor
    return x


def _size(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-30
