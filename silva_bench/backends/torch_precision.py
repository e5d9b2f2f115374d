"""The precision that torch's settings give to a user's function."""

import torch

from silva_bench.backends.base import TF32_EPSILON, Array

_EPSILONS = {"tf32": TF32_EPSILON, "bf16": torch.finfo(torch.bfloat16).eps}


def _float32_modes(device: str) -> list[str]:
    backends = torch.backends
    if device == "cuda":
        return [backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision]
    return [backends.mkldnn.matmul.fp32_precision, backends.mkldnn.conv.fp32_precision]


def rounding_unit(like: Array) -> float:
    units, device = [torch.finfo(like.dtype).eps], like.device.type
    if like.dtype != torch.float64:
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            units.append(torch.finfo(torch.get_autocast_dtype(device)).eps)
        units += [_EPSILONS.get(mode, 0.0) for mode in _float32_modes(device)]
    return max(units)
