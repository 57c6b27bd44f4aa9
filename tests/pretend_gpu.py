"""A second device that computes on the CPU, and refuses what CUDA refuses: to mix with the CPU's tensors.

It does not see into backward passes, and takes no branch that asks for CUDA by name.
"""

import re
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, CPU = torch.device("cpu", 1), torch.device("cpu")
ONLY_ON_THE_CPU = {"numpy", "__array__", "pin_memory"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as"}
INDEXING = {"__getitem__", "__setitem__"}


class PretendGpu(TorchFunctionMode):
    operations_there = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == torch.Tensor.device.__get__:
            return _device(args[0])
        if name in ("to", "cpu"):
            return _moved(function, args, kwargs)
        given = _tensors(args, kwargs)
        there = any(map(_is_there, given))
        if there and name in ONLY_ON_THE_CPU:
            raise TypeError(f"{name} needs a tensor on the CPU")
        if name in INDEXING and _is_there(args[0]):
            given = _tensors(args[0])  # indices and assigned values are copied over
        if there and name not in MAY_MIX and any(each.ndim and not _is_there(each) for each in given):
            raise RuntimeError(f"{name} got tensors on two devices")
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]) == DEVICE
        result = function(*args, **kwargs)
        if there and name not in MAY_MIX:
            self.operations_there += 1
            for each in _tensors(result):
                each.untyped_storage().there = True
        return result


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "there", False)


def _device(tensor):
    return DEVICE if _is_there(tensor) else CPU


def _moved(function, args, kwargs):
    tensor, *rest = args
    named = [each for each in (*rest, *kwargs.values()) if isinstance(each, str | torch.device)]
    like = [*map(torch.device, named), *map(_device, _tensors(rest))]
    target = CPU if function.__name__ == "cpu" else next(iter(like), _device(tensor))
    result = function(*args, **kwargs)
    if target != _device(tensor):
        result = result.clone()
    result.untyped_storage().there = target == DEVICE
    return result


@contextmanager
def cudas_autocast():
    """The CPU's autocast also widens what torch's header lists for CUDA.

    It gives the names of the operations that have widened a feature map.
    """
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    widened, off = set(), torch.DispatchKeySet(torch.DispatchKey.AutocastCPU)

    def kernel(operation, always, *args, **kwargs):
        given = _tensors(args, kwargs)
        if always or any(each.dtype == torch.float32 for each in given):
            if any(each.dtype == torch.bfloat16 and each.ndim == 4 for each in given):
                widened.add(operation.overloadpacket.__name__)
            args, kwargs = tree_map_only(torch.Tensor, _single, (args, kwargs))
        with torch._C._ExcludeDispatchKeyGuard(off):
            return operation(*args, **kwargs)

    with torch.library._scoped_library("aten", "IMPL") as library:
        for rule in ("FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
            listed = re.search(rf"#define AT_FORALL_{rule}\(_\)(.*?)\n\n", header, re.DOTALL)[1]
            for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
                operation = getattr(getattr(torch.ops.aten, name), overload or "default")
                with warnings.catch_warnings(action="ignore"):  # the CPU has its own rule for some
                    library.impl(operation, partial(kernel, operation, rule != "PROMOTE"), "AutocastCPU")
        yield widened


def _single(tensor):
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
