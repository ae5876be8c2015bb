"""Faster modules, put in place of a stock model's own. Each computes the same function."""

import torch
from torch import Tensor, nn


class OneDnnLinear(nn.Module):
    """torch sends fp32 products to MKL, which runs at under half of oneDNN's rate on AMD processors."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")
        return output


def tuned_linear(linear: nn.Module) -> nn.Module:
    x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if type(linear) is nn.Linear and x86 and linear.weight.is_cpu and linear.weight.dtype == torch.float32:
        return OneDnnLinear(linear)
    return linear


def tune(backbone: nn.Module) -> None:
    # One at a time, so that each old weight is freed before the next is packed.
    for name in [name for name, module in backbone.named_modules() if isinstance(module, nn.Linear)]:
        backbone.set_submodule(name, tuned_linear(backbone.get_submodule(name)))
