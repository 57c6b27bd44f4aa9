"""A second device that computes on the CPU, and refuses what CUDA refuses: to mix with the CPU's tensors.

It does not see into backward passes, and takes no branch that asks for CUDA by name.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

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
