"""The networks in whose features images are compared."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganshift.datasets.dataset import Images
from ganshift.media.images import as_uint8, for_imagenet, square, to_tensor
from ganshift.metrics import dino
from ganshift.misc.errors import UserError, did_you_mean, import_extra
from ganshift.misc.files import digest, replacing, typed_path
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.shares import in_parts
from ganshift.models.classifier import SIDE, Classifier
from ganshift.runtime.distributed import ProcessGroup
from ganshift.storage.model_file import load_model
from ganshift.storage.tensor_file import checksum

NAMES = ("classifier", "dino", "inception")
STANDARD_INCEPTION = "6726825d"  # how the SHA-256 of torch-fidelity's weights begins
FILE_KINDS = (
    "Give a ganshift model, a Hugging Face model's folder, Inception weights (.pth), "
    "or a TorchScript module from colour images to one tensor (.pt)"
)
NOT_PUBLISHED = (
    "This FID does not compare with published figures. Images are cropped and resized before Inception sees "
    "them, and StarGAN v2 takes torchvision's Inception, not the standard one. Score both models here."
)
IMAGES_AT_ONCE = 50
CACHE_VERSION = 2  # raise it when the same weights would give other features


@dataclass(frozen=True)
class Extractor:
    name: str
    weights: str
    """A checksum: scores compare only if this is the same."""
    side: int
    """The size at which it looks at images."""
    run: Callable[[Tensor], Tensor]
    standard_fid: bool = False

    def described(self) -> dict[str, str]:
        return {"name": self.name, "weights": self.weights} | (
            {"note": NOT_PUBLISHED} if self.standard_fid else {}
        )

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """(n, height, width, 3) bytes to (n, features) on the CPU."""
        parts = pixels.split(IMAGES_AT_ONCE)
        return torch.cat([self.run(as_uint8(part)).flatten(1).float().cpu() for part in parts])


def classifier_extractor(classifier: Classifier, name: str = "classifier") -> Extractor:
    return Extractor(
        name, checksum({}, classifier.tensors()), SIDE, lambda pixels: classifier.read(pixels)[0]
    )


def pretrained_extractor(choice: str, device: torch.device) -> Extractor:
    """Any choice of --features but the data set's own classifier."""
    path = typed_path(choice)
    if choice.lower() not in NAMES and not path.exists():
        raise UserError(
            f"--features takes {', '.join(NAMES)} or a weights file, and there is no file '{choice}'."
            + did_you_mean(choice, NAMES)
        )
    try:
        if choice.lower() == "dino":
            extractor = _transformer(dino.download_dino(), dino.NAME, device)
        else:
            extractor = (
                _inception(None, device) if choice.lower() == "inception" else _from_file(path, device)
            )
        trial = extractor(torch.zeros(2, SIDE, SIDE, 3, dtype=torch.uint8))
        if len(trial) != 2 or not trial.isfinite().all():
            raise ValueError("it does not give finite features for each image")
    except UserError:
        raise
    except Exception as error:  # the user's own network can fail in any way
        cause = str(error).strip().rpartition("\n")[2].partition(". ")[0]
        remedy = "Check the network" if choice.lower() in NAMES else FILE_KINDS
        raise UserError(
            f"Cannot load the features '{choice}': {cause}. {remedy}, or drop --features."
        ) from error
    return extractor


def _from_file(path: Path, device: torch.device) -> Extractor:
    if (path / "config.json").is_file():
        return _transformer(path, path.name, device)
    if path.suffix == ".pth":
        return _inception(path, device)
    if path.suffix == ".pt":
        network = torch.jit.load(path, map_location=device).eval()
        return Extractor(path.name, _sha256(path), 224, lambda p: network(_for_imagenet(p.to(device))))
    is_model = path.suffix == ".safetensors" or RunPaths(path).or_latest_dated().model.exists()
    if is_model and (classifier := load_model(path).classifier):
        return classifier_extractor(classifier.to(device))
    raise ValueError("it holds no network that gives features")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def _for_imagenet(pixels: Tensor) -> Tensor:
    return for_imagenet(square(to_tensor(pixels, 3), 224))


def _transformer(folder: Path, name: str, device: torch.device) -> Extractor:
    import transformers  # takes seconds, which other work need not wait for

    transformers.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(folder, trust_remote_code=False).float().eval()
    weights = dino.weights_checksum(folder)
    network.to(device)
    return Extractor(
        name, weights, 224, lambda pixels: network(_for_imagenet(pixels.to(device))).pooler_output
    )


def _inception(path: Path | None, device: torch.device) -> Extractor:
    module = import_extra("torch_fidelity.feature_extractor_inceptionv3", "inception")
    network = module.FeatureExtractorInceptionV3(
        "inception-v3-compat", ["2048"], feature_extractor_weights_path=path and str(path)
    )
    network.to(device).eval()  # before torch-fidelity 0.4, its batch norms would use each batch's statistics
    weights = _sha256(path) if path else STANDARD_INCEPTION
    standard = weights == STANDARD_INCEPTION
    name = "inception" if standard else "inception with other weights"
    return Extractor(name, weights, 299, lambda p: network(p.to(device).permute(0, 3, 1, 2))[0], standard)


def lpips_distance(device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """Gives the distance between each pair of images in two batches of bytes."""
    try:
        network = import_extra("lpips", "inception").LPIPS(net="alex", verbose=False).to(device)
    except OSError as error:
        raise UserError(
            f"Cannot download LPIPS's weights ({error}). Check the network, or drop --lpips."
        ) from error

    @torch.no_grad()
    def distance(*batches: Tensor) -> Tensor:
        images = [to_tensor(each.to(device), 3) for each in batches]
        if min(images[0].shape[2:]) < 32:  # too small for AlexNet's poolings
            images = [square(each, 32) for each in images]
        return network(*images).flatten().cpu()

    return distance


def cached_features(
    extractor: Extractor, images: Images, indices: np.ndarray, home: Path, group: ProcessGroup
) -> Tensor:
    """All workers help to compute them, and rank 0 keeps them for the next time."""
    contents = images.contents(images.rows[indices])
    key = CACHE_VERSION, extractor.weights, images.cache.pixels.shape[1:], contents
    path = home / "features" / f"{digest(key)}.npy"

    def load() -> np.ndarray | None:
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        return None

    def store(features: np.ndarray) -> None:
        with replacing(path) as partial:
            np.save(partial, features)

    features = group.from_leader(load)
    if features is None:
        chunks = in_parts(indices, IMAGES_AT_ONCE)
        computed = np.concatenate(group.map(lambda chunk: extractor(images.pixels(chunk)).numpy(), chunks))
        group.from_leader(lambda: store(computed))
        features = computed
    return torch.from_numpy(features)
