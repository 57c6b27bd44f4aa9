"""Nested plain values and tensors as named tensors alone, which safetensors can hold without pickling."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ganshift.misc.errors import UserError

Packed = dict[str, Tensor]


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()


def pack(tree: Any, name: str) -> Packed:
    """The tensors as `<name>.<number>`, and the rest as JSON in `<name>.layout`."""
    tensors: Packed = {}

    def layout(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[key := f"{name}.{len(tensors)}"] = value
            return {"tensor": key}
        if isinstance(value, Mapping):
            return {"pairs": [[key, layout(each)] for key, each in value.items()]}
        if isinstance(value, list | tuple):
            return {"tuple" if isinstance(value, tuple) else "list": list(map(layout, value))}
        if value is None or isinstance(value, str | int | float):
            return {"plain": value}
        raise UserError(f"The state of {name} holds a {type(value).__name__}, which cannot be saved safely.")

    text = json.dumps(layout(tree))
    return tensors | {f"{name}.layout": as_tensor(text.encode())}


def unpack(tensors: Packed, name: str) -> Any:
    """None if nothing was packed under this name."""

    def tree(layout: dict[str, Any]) -> Any:
        ((kind, value),) = layout.items()
        if kind == "tensor":
            return tensors[value].clone()
        if kind == "pairs":
            return {key: tree(each) for key, each in value}
        return value if kind == "plain" else (tuple if kind == "tuple" else list)(map(tree, value))

    layout = tensors.get(f"{name}.layout")
    return None if layout is None else tree(json.loads(as_bytes(layout)))
