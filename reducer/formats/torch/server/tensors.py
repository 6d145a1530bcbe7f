"""Between torch's tensors and ours. They go as bytes, since torch knows nothing of numpy's bfloat16."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from reducer.core import Array
from reducer.formats.torch.module import Spec

_UNKNOWN_SIZE = 2  # for a size that depends on data: the least that an export leaves dynamic


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_array(tensor: Any) -> Array:
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    data = plain.as_strided((plain.numel(),), (1,)).view(torch.uint8)
    array: Array = data.numpy().view(dtype_of(tensor)).reshape(tuple(tensor.shape))
    return array


def as_tensor(array: Array) -> Any:
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return torch.from_numpy(data).view(dtype).reshape(array.shape)


def spec_of(tensor: Any, names: Mapping[Any, Any] | None = None) -> Spec:
    """Return the spec of a traced tensor. `names` has other symbols for those of its dynamic dims."""
    dims: list[int | str] = []
    example = []
    for size in tensor.shape:
        if isinstance(size, int) or size.node.expr.is_number:
            dims.append(int(size))
            example.append(int(size))
        else:
            dims.append(str(size.node.expr.xreplace(names or {})))
            example.append(size.node.hint or _UNKNOWN_SIZE)
    return Spec(dtype_of(tensor), tuple(dims), tuple(example))
