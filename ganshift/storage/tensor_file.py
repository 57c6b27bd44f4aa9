"""Safetensors files with a versioned JSON header and a checksum, and packing nested values for them."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ganshift.config import FORMAT_VERSION
from ganshift.misc.errors import UserError
from ganshift.misc.files import replacing

VERSIONS = {"model": FORMAT_VERSION, "checkpoint": FORMAT_VERSION, "classifier": 1}
HEADER_KEY = "ganshift"
MOST_HEADER_BYTES = 10_000_000
Packed = dict[str, Tensor]


class DamagedFile(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"{path} is damaged or is not a ganshift model ({reason}). "
            "Copy it again, or use a file from its run's checkpoints folder."
        )
        self.reason = reason


@dataclass(frozen=True)
class Stored:
    header: dict[str, Any]
    tensors: dict[str, Tensor]


def checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """safetensors notices a file that is cut short, but not one whose bytes changed."""
    crc = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        data = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        crc = zlib.crc32(data.data, zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc))
    return f"{crc:08x}"


def write_tensor_file(path: Path, kind: str, stored: Stored) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in stored.tensors.items()
    }
    header = {"format": kind, "version": VERSIONS[kind], **stored.header}
    header["checksum"] = checksum(header, tensors)
    with replacing(path) as partial:
        # Not `save_file`: it makes the file private, and a kill leaves its own temporary one behind.
        partial.write_bytes(save(tensors, {HEADER_KEY: json.dumps(header)}))


def read_tensor_file(path: Path) -> Stored:
    try:
        # Not `safe_open`, which takes only paths that are UTF-8, and maps the file.
        with path.open("rb") as file:
            if (length := int.from_bytes(file.read(8), "little")) > MOST_HEADER_BYTES:
                raise DamagedFile(path, f"it has no header of {MOST_HEADER_BYTES // 10**6} MB or less")
            header = json.loads(json.loads(file.read(length))["__metadata__"][HEADER_KEY])
        kind, version = header["format"], header["version"]
        if version > VERSIONS[kind]:
            raise UserError(
                f"{path} is a {kind} of format version {version}, and this ganshift reads up to "
                f"{VERSIONS[kind]}. Upgrade ganshift."
            )
        tensors = {name: each.clone() for name, each in load(path.read_bytes()).items()}
    except (SafetensorError, ValueError, RecursionError) as error:
        raise DamagedFile(path, str(error)) from error
    except (KeyError, TypeError) as error:
        raise DamagedFile(path, "it has no ganshift header") from error
    if header.get("checksum") != checksum({k: v for k, v in header.items() if k != "checksum"}, tensors):
        raise DamagedFile(path, "its checksum does not match")
    return Stored(header, tensors)


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()


def pack(tree: Any, name: str) -> Packed:
    """Nested values without pickling: the tensors as `<name>.<number>`, and the rest as JSON in `.layout`."""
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
