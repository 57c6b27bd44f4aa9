"""CUDA graphs on a CPU, with what makes the real ones go wrong.

A capture changes no tensor, and refuses to read one. A replay runs no Python: it repeats the operations
with the same plain numbers, on the same memory.
"""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

WAITING = {"_local_scalar_dense", "lift_fresh", "nonzero", "masked_select", "equal", "repeat_interleave"}
INDEXING = {"index", "index_put_", "index_put"}


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        masked = name in INDEXING and any(each.dtype == torch.bool for each in _tensors(args[1]))
        if name in WAITING or masked:
            raise RuntimeError(f"{name} is not permitted when stream is capturing")
        given = dict(zip((each.name for each in operation._schema.arguments), args, strict=False)) | kwargs
        for argument in operation._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(each.detach(), each.clone()) for each in _tensors(given[argument.name])]
        result = operation(*args, **kwargs)
        if operation.namespace == "aten" and torch.Tag.inplace_view not in operation.tags:
            self.calls.append((operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result))))
        return result

    @torch.no_grad()
    def undo(self):
        for tensor, value in reversed(self.overwritten):
            tensor.data.copy_(value)

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.calls:
            for old, new in zip(_tensors(result), _tensors(operation(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class PretendGraphs:
    own_stream = nullcontext
    captured = replayed = 0

    def leave_room(self):
        return True

    @contextmanager
    def capture(self):
        def replay():
            self.replayed += 1
            tape.replay()

        self.captured += 1
        try:
            with Tape() as tape:
                yield replay
        finally:
            tape.undo()
