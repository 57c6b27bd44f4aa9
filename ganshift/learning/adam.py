"""Adam that starts quickly."""

import inspect

import torch


class Adam(torch.optim.Adam):
    """Without the wrappers that guard two methods from the compiler. They import it, which takes seconds."""

    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    step = torch.no_grad()(inspect.unwrap(torch.optim.Adam.step))
