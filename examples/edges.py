"""A loss and a discriminator of one's own. edges.yaml puts them to use."""

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm


class EdgeLoss(nn.Module):
    """Asks for edges where the source has them, whatever their colours."""

    def __init__(self, blur: int = 2) -> None:
        super().__init__()
        self.blur = blur

    def forward(self, output: Tensor, source: Tensor) -> Tensor:
        return F.l1_loss(self._edges(output), self._edges(source))

    def _edges(self, image: Tensor) -> Tensor:
        grey = F.avg_pool2d(image.mean(1, keepdim=True), self.blur)
        return grey.diff(dim=2)[:, :, :, 1:].abs() + grey.diff(dim=3)[:, :, 1:].abs()


class SpectralDiscriminator(nn.Module):
    """Strided convolutions under a spectral norm. ganshift gives `channels`, `image_size` and `heads`."""

    def __init__(self, channels: int, image_size: tuple[int, int], heads: int, width: int = 32) -> None:
        super().__init__()
        self.trunk = nn.Sequential()
        for inputs, outputs in ((channels, width), (width, 2 * width), (2 * width, 2 * width)):
            self.trunk.append(spectral_norm(nn.Conv2d(inputs, outputs, 4, stride=2, padding=1)))
            self.trunk.append(nn.LeakyReLU(0.2))
        self.logits = nn.Linear(2 * width * (image_size[0] // 8) * (image_size[1] // 8), heads)

    def forward(self, image: Tensor) -> Tensor:
        return self.logits(self.trunk(image).flatten(1))
