"""The networks in whose features images are compared. No training may see them."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from ganshift.datasets.dataset import Images
from ganshift.media.images import as_uint8, fit, for_imagenet, pictures_of, pixels_of, square, to_tensor
from ganshift.misc.errors import UserError, did_you_mean, import_extra
from ganshift.misc.files import digest, replacing, typed_path
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.sizes import in_parts
from ganshift.models.classifier import SIDE, Classifier
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage import hub
from ganshift.storage.model_file import load_model
from ganshift.storage.tensor_file import checksum

DINO, INCEPTION = "facebook/dinov2-small", "timm/inception_v3.tv_in1k"
NAMES = ("classifier", "dino", "inception")
FILE_KINDS = (
    "Give a ganshift model, a Hugging Face model's folder, Inception weights (.pth), "
    "or a TorchScript module from colour images to one tensor (.pt)"
)
IMAGES_AT_ONCE, PRETRAINED_AT_ONCE = 50, 8
CACHE_VERSION = 3  # raise it when the same weights would give other features


@dataclass(frozen=True)
class Extractor:
    name: str
    weights: str
    """A checksum: scores compare only if this is the same."""
    run: Callable[[Tensor], Tensor] = field(compare=False)
    at_once: int = PRETRAINED_AT_ONCE
    precision: str = "fp32"

    def described(self) -> dict[str, str]:
        return {"name": self.name, "weights": self.weights}

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """(n, height, width, 3) bytes to (n, features) on the CPU."""
        parts = pixels.split(self.at_once)
        return torch.cat([self.run(as_uint8(part)).flatten(1).float().cpu() for part in parts])


def classifier_extractor(classifier: Classifier) -> Extractor:
    return Extractor("classifier", checksum({}, classifier.tensors()), classifier.features, IMAGES_AT_ONCE)


def inception(device: torch.device) -> Extractor:
    """Inception v3 with torchvision's ImageNet weights, as in StarGAN v2's FID."""
    path = hub.download(INCEPTION, "model.safetensors")
    from torchvision.models import Inception3  # takes seconds, which other work need not wait for

    network = Inception3(aux_logits=False, init_weights=False)
    network.load_state_dict({key: each for key, each in load_file(path).items() if "AuxLogits" not in key})
    network.fc = torch.nn.Identity()
    network.eval().to(device)

    def run(pixels: Tensor) -> Tensor:
        return network(_normalised(_squares(pixels, 299, Image.Resampling.BILINEAR).to(device)))

    return Extractor(INCEPTION, _sha256([path]), run)


class Dino:
    """DINOv2 small (Oquab et al. 2023)."""

    def __init__(self, choice: str, hardware: Hardware) -> None:
        """`choice` is `dino`, or a folder with a copy."""
        if choice.lower() == "dino":
            hub.download(DINO, "config.json")
            folder = hub.download(DINO, "model.safetensors").parent
        else:
            folder = typed_path(choice)
        try:
            network, loading = _from_pretrained("Dinov2Model", folder)
            if missing := loading["missing_keys"]:  # the library fills these with random numbers
                raise ValueError(f"it lacks {min(missing)}")
        except Exception as error:  # the library has no one class for a damaged folder
            raise UserError(
                f"Cannot read DINOv2 from {folder} ({error}). Check eval.judge, or set it to none."
            ) from error
        self._network, self._hardware = network.to(hardware.device), hardware
        self.extractor = Extractor(
            DINO,
            _folder_sha256(folder),
            lambda pixels: self._tokens(pixels)[:, 0],
            precision=hardware.precision,
        )

    @torch.no_grad()
    def read(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's class token, and its self-similarity: the cosine between each two of its patches."""
        tokens = torch.cat([self._tokens(part) for part in pixels.split(PRETRAINED_AT_ONCE)])
        patches = F.normalize(tokens[:, 1:], dim=2)
        return tokens[:, 0].cpu(), (patches @ patches.mT).cpu()

    def _tokens(self, pixels: Tensor) -> Tensor:
        squares = self._hardware.upload(_squares(pixels, 224, Image.Resampling.BICUBIC))
        with self._hardware.autocast():
            return self._network(_normalised(squares)).last_hidden_state.float()


def named_extractor(choice: str, device: torch.device) -> Extractor:
    """Any choice of --features but the data set's own classifier."""
    if choice.lower() == "dino":
        return Dino(choice, Hardware(device)).extractor
    if choice.lower() == "inception":
        return inception(device)
    if not (path := typed_path(choice)).exists():
        raise UserError(
            f"--features takes {', '.join(NAMES)} or a weights file, and there is no file '{choice}'."
            + did_you_mean(choice, NAMES)
        )
    try:
        extractor = _from_file(path, device)
        trial = extractor(torch.zeros(2, SIDE, SIDE, 3, dtype=torch.uint8))
        if len(trial) != 2 or not trial.isfinite().all():
            raise ValueError("it does not give finite features for each image")
    except UserError:
        raise
    except Exception as error:  # the user's own network can fail in any way
        cause = str(error).strip().rpartition("\n")[2].partition(". ")[0]
        raise UserError(
            f"Cannot load the features '{choice}': {cause}. {FILE_KINDS}, or drop --features."
        ) from error
    return extractor


def _from_file(path: Path, device: torch.device) -> Extractor:
    def prepared(pixels: Tensor) -> Tensor:
        return for_imagenet(square(to_tensor(pixels.to(device), 3), 224))

    if (path / "config.json").is_file():
        network = _from_pretrained("AutoModel", path)[0].to(device)
        return Extractor(path.name, _folder_sha256(path), lambda p: network(prepared(p)).pooler_output)
    if path.suffix == ".pth":
        module = import_extra("torch_fidelity.feature_extractor_inceptionv3", "inception")
        network = module.FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], str(path))
        network.to(device).eval()  # torch-fidelity before 0.4 leaves its batch norms in training
        return Extractor(path.name, _sha256([path]), lambda p: network(p.to(device).permute(0, 3, 1, 2))[0])
    if path.suffix == ".pt":
        network = torch.jit.load(path, map_location=device).eval()
        return Extractor(path.name, _sha256([path]), lambda p: network(prepared(p)))
    is_model = path.suffix == ".safetensors" or RunPaths(path).or_latest_dated().model.exists()
    if is_model and (classifier := load_model(path).classifier):
        return classifier_extractor(classifier.to(device))
    raise ValueError("it holds no network that gives features")


def _from_pretrained(kind: str, folder: Path) -> tuple[Any, dict[str, Any]]:
    import transformers  # takes seconds, which other work need not wait for

    transformers.logging.disable_progress_bar()
    network, loading = getattr(transformers, kind).from_pretrained(
        folder, local_files_only=True, trust_remote_code=False, output_loading_info=True
    )
    return network.float().eval(), loading


def _squares(pixels: Tensor, side: int, resampling: Image.Resampling) -> Tensor:
    """The middle of each. Pillow resizes them, as in the field's own scripts: FID is sensitive to that."""
    short = min(pixels.shape[1:3])
    middles = (fit(each, (short, short)) for each in pictures_of(pixels))
    return torch.cat([pixels_of(each.resize((side, side), resampling)) for each in middles])


def _normalised(pixels: Tensor) -> Tensor:
    return for_imagenet(to_tensor(pixels, 3))


def _folder_sha256(folder: Path) -> str:
    """Of a Hugging Face model's files. Once loaded, the names of its weights vary by version."""
    return _sha256(sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin")))


def _sha256(paths: list[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def lpips_distance(device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """Gives the distance between each pair of images in two batches of bytes."""
    try:
        network = import_extra("lpips", "inception").LPIPS(net="alex", verbose=False).to(device)
    except OSError as error:
        raise UserError(
            f"Cannot download LPIPS's weights ({error}). Check the network, or drop --lpips."
        ) from error

    def distance(*batches: Tensor) -> Tensor:
        images = [to_tensor(each.to(device), 3) for each in batches]
        if min(images[0].shape[2:]) < 32:  # too small for AlexNet's poolings
            images = [square(each, 32) for each in images]
        return network(*images).flatten().cpu()

    return distance


class ImageSet(NamedTuple):
    """Images that are read only when they are needed."""

    keys: Sequence[object]
    """One for each, which changes whenever its pixels would."""
    read: Callable[[np.ndarray], Tensor]
    """From indices to (n, height, width, bands) on the scale of bytes."""

    @classmethod
    def of(cls, images: Images, indices: np.ndarray) -> "ImageSet":
        form = images.cache.pixels.shape[1:], images.colouring and images.colouring.colours
        keys = [(images.contents(row)[0], form) for row in images.rows[indices, None]]
        return cls(keys, lambda chosen: images.pixels(indices[chosen]))

    def first(self, count: int) -> "ImageSet":
        return self._replace(keys=self.keys[:count])

    def batches(self, most: int) -> list[np.ndarray]:
        return in_parts(np.arange(len(self.keys)), most)


@dataclass(frozen=True)
class FeatureCache:
    """All workers help to compute features, and rank 0 keeps them for the next time."""

    folder: Path
    group: ProcessGroup = field(default_factory=ProcessGroup)

    def features(self, extractor: Extractor, images: ImageSet) -> Tensor:
        key = CACHE_VERSION, extractor.weights, extractor.precision, images.keys
        path = self.folder / "features" / f"{digest(key)}.npz"  # a zip file has a checksum

        def load() -> np.ndarray | None:
            with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), np.load(path) as stored:
                return stored["features"]
            return None

        def store(features: np.ndarray) -> None:
            with replacing(path) as partial:
                np.savez(partial, features=features)

        if (features := self.group.from_rank_zero(load)) is not None:
            return torch.from_numpy(features)
        parts = self.group.map(lambda part: extractor(images.read(part)), images.batches(IMAGES_AT_ONCE))
        self.group.from_rank_zero(lambda: store(torch.cat(parts).numpy()))
        return torch.cat(parts)
