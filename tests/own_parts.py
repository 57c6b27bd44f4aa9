"""Parts as a user would write them. Tests name them by import path."""

import json

import torch
from torch import nn

from tests.support import COLOURS

CALLS = []


class Tint(nn.Module):
    def __init__(self, channels, style_dim, width=4, dropout=0.0):
        super().__init__()
        self.first, self.last = nn.Conv2d(channels, width, 3, padding=1), nn.Conv2d(width, channels, 1)
        self.shift, self.dropout = nn.Linear(style_dim, width), nn.Dropout(dropout)

    def forward(self, image, style):
        return self.last(self.dropout(self.first(image)) + self.shift(style)[:, :, None, None])


class Reader(nn.Module):
    def __init__(self, channels, image_size, heads, style_dim):
        super().__init__()
        self.heads, self.conv = heads, nn.Conv2d(channels, 2, 1)
        self.linear = nn.Linear(2 * image_size[0] * image_size[1], heads * style_dim)

    def forward(self, image):
        return self.linear(self.conv(image).view(len(image), -1)).unflatten(1, (self.heads, -1))


def mapper(latent_dim, heads, style_dim):
    return nn.Sequential(nn.Linear(latent_dim, heads * style_dim), nn.Unflatten(1, (heads, style_dim)))


class Critic(nn.Module):
    def __init__(self, channels, heads, batch_norm=False, outputs=None):
        super().__init__()
        self.backbone = nn.Conv2d(channels, 4, 3).requires_grad_(False)
        self.norm = nn.BatchNorm2d(4) if batch_norm else nn.Tanh()
        self.head = nn.Linear(4, outputs or heads)
        self.tied = self.head
        self.register_buffer("mask", torch.tensor(-torch.inf))

    def forward(self, image):
        return self.head(self.norm(self.backbone(image)).mean((2, 3)))


def darkness(output, source, goal=-1):
    return (output - goal).square()


def detached(output, source):
    return output.mean().item()


class Dropping(nn.Dropout):
    def forward(self, output, source):
        return super().forward(output * 0 + 1).std()


def root_of_zero(output, source, step):
    """Finite, with a gradient that is not."""
    return (output * 0).square().sqrt().mean() if step == 3 else output.mean()


def brightness(output, source):
    CALLS.append(len(output))
    return source.mean((1, 2, 3))


def blacken(image):
    return torch.full_like(image, -1)


class Noise:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, image):
        return image + self.amount * torch.randn_like(image)


class Counting(torch.optim.Optimizer):
    """Keeps plain numbers in its state and its groups, as many published optimisers do."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "calls": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["calls"] += 1
            for weight in (each for each in group["params"] if each.grad is not None):
                self.state[weight]["seen"] = seen = self.state[weight].get("seen", 0) + 1
                weight -= group["lr"] * weight.grad.tanh() / (seen + group["calls"])


class Swatches:
    classes = tuple(COLOURS)

    def __init__(self, count=36, attributes=False):
        self.count, self.attributes = count, attributes

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        colour = torch.tensor(COLOURS[self.classes[index % 3]])[:, None, None] / 255
        image = colour * (0.8 + 0.2 * torch.rand(1, 16, 16))
        return image, {"colour": self.classes[index % 3], "odd": index % 2} if self.attributes else index % 3


class Notebook:
    def __init__(self, folder, name):
        self.file = (folder / name).open("a")

    def write(self, step, values, sheet):
        print(json.dumps({"step": step, "sheet": sheet and sheet.name, **values}), file=self.file)

    def close(self):
        self.file.close()
