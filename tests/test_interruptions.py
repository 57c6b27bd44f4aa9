"""Each kind of file is cut off at a random byte, by a kill or a full disk. The same command mends all."""

import hashlib
import itertools
import os
import random
import resource
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from huggingface_hub import constants, hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ganshift.inference import tiles
from ganshift.main import main
from ganshift.media.images import UnreadableImage
from ganshift.storage import hub
from ganshift.storage.backbone_file import read_backbone
from tests.support import draw_scans, need_module, read_pages, run_process, tiny, web_server, write_pages
from tests.tiny_backbone import tiny_photo
from tests.workers import fork_server

QUICK = "--steps", 1, "--eval_every", 0


def cut_off(words, folder, size, killed, prepare):
    """A write past the limit ends the process, or with the signal ignored gives it an error."""
    prepare()
    os.chdir(folder)
    sys.dont_write_bytecode = True
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    sys.exit(main(words))


def contents(folder):
    return {each.relative_to(folder): each.read_bytes() for each in Path(folder).rglob("*") if each.is_file()}


def run_apart(target, *arguments):
    processes = fork_server(__name__)
    process = processes.Process(target=target, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def interrupt(words, largest, prepare=tuple):
    chance = random.Random(0)
    for killed in (True, False, True):
        size = chance.randrange(largest // 4, largest)
        status = run_apart(cut_off, list(map(str, words)), Path.cwd(), size, killed, prepare)
        assert status == (-signal.SIGXFSZ if killed else 2)


def video(cli, trained):
    need_module("av")
    import imageio_ffmpeg

    run_process([imageio_ffmpeg.get_ffmpeg_exe(), "-f", "lavfi", "-i", "testsrc=d=1:s=64x48:r=10", "in.mp4"])
    return trained, "in.mp4", "--target", "red"


def picture(cli, trained):
    Image.linear_gradient("L").resize((96, 64)).save("in.png")
    return trained, "in.png", "--target", "red", "--native"


def stack(cli, trained):
    cli(*tiny(draw_scans(Path("scans")), "run", *QUICK))
    return "run", "scans/ct/0.tif", "--target", "map"


@pytest.mark.parametrize("prepare", [video, picture, stack])
def test_a_result_is_whole_or_absent(cli, trained, prepare):
    model, source, *more = prepare(cli, trained)
    words = "--mode", "demo", "--pretrained_model", model, "--rgb_demo", source, *more, "--out"
    cli(*words, "whole")
    interrupt([*words, "broken"], max(each.stat().st_size for each in Path("whole").glob("*/*")))
    assert not list(Path("broken").glob("*/[!.]*"))
    cli(*words, "broken")
    assert contents("broken") == contents("whole")


def killed_in_tile(words, folder, number):
    """With None, it is not killed."""
    os.chdir(folder)
    tiles.WHOLE_NUMBERS = tiles.TILE_NUMBERS = 2**16
    blended, done = tiles._blended, itertools.count()
    tiles._blended = lambda *given: (
        os.kill(os.getpid(), signal.SIGKILL) if next(done) == number else blended(*given)
    )
    sys.exit(main(list(map(str, words))))


@pytest.mark.parametrize("deep", [False, True])
def test_a_kill_among_tiles_leaves_no_part_of_a_picture(cli, trained, deep):
    """In a stack, it comes on the second page, when the first is done."""
    if deep:
        model, _, *more = stack(cli, trained)
        page = np.resize(read_pages(Path("scans/ct/0.tif"))[0], (80, 1000, 1))
        write_pages(source := Path("in.tif"), [page, page])
    else:
        model, source, more = trained, "in.png", ["--target", "red"]
        Image.linear_gradient("L").resize((2000, 80)).save(source)
    words = "--mode", "demo", "--pretrained_model", model, "--rgb_demo", source, *more, "--native", "--out"
    assert run_apart(killed_in_tile, [*words, "broken"], Path.cwd(), 8) == -signal.SIGKILL
    assert not list(Path("broken").glob("*/[!.]*"))
    for out in ("whole", "broken"):
        assert run_apart(killed_in_tile, [*words, out], Path.cwd(), None) == 0
    assert contents("broken") == contents("whole")


@pytest.mark.parametrize("largest", ["cache/images/*/*.pixels", "whole/backbone.safetensors"])
def test_a_run_on_deep_pairs_starts_again(cli, backbone, largest):
    def words(run, cache):
        return tiny_photo(draw_scans(Path("scans")), run, backbone, "--paired", *QUICK, "--cache_dir", cache)

    cli(*words("whole", "cache"))
    again = words("broken", "new" if "cache" in largest else "cache")
    interrupt(again, max(each.stat().st_size for each in Path().glob(largest)))
    cli(*again)
    assert Path("broken/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert not list(Path().rglob("*.partial*"))


def test_a_download_starts_again(cli, photos):
    body = Path(shutil.make_archive("all", "zip", photos.parent, photos.name)).read_bytes()
    with web_server(lambda _: (200, {}, body)) as address:
        Path("a.yaml").write_text(
            f"data: {{url: '{address}/a', checksum: '{hashlib.sha256(body).hexdigest()}'}}"
        )
        interrupt(tiny("a.yaml", "run", *QUICK), len(body))
        assert not Path("data").exists()
        cli(*tiny("a.yaml", "run", *QUICK))
    assert contents("data/a") == contents(photos)
    assert not list(Path().rglob("*.partial*"))


def use_hub(address, cache, change=setattr):
    change(constants, "HF_HUB_CACHE", str(cache))
    change(constants, "HF_HUB_OFFLINE", False)
    change(hub, "hf_hub_download", partial(hf_hub_download, endpoint=address))


def test_the_backbones_download_starts_again(cli, refused, photos, backbone, monkeypatch):
    body = backbone.read_bytes()
    headers = {"X-Repo-Commit": "c" * 40, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
    words = tiny_photo(photos, "run", None, "--recipe", "photo", *QUICK)
    with web_server(lambda _: (200, headers, body)) as address:
        interrupt(words, len(body), partial(use_hub, address, Path("hub").resolve()))
        assert not Path("run").exists()
        use_hub(address, Path("hub").resolve(), monkeypatch.setattr)
        cli(*words)
        assert read_backbone(Path("run/backbone.safetensors")).checksum == read_backbone(backbone).checksum
        (cached,) = Path("hub").glob("*/snapshots/*/*")
        cached.write_bytes(body[: len(body) // 2])
        assert f"Delete {cached.resolve()}" in refused(*words, "--run_dir", "second")
        cached.resolve().unlink()
        cli(*words, "--run_dir", "second")


@pytest.fixture(scope="module")
def deep_files(tmp_path_factory):
    folder, values = (
        tmp_path_factory.mktemp("deep"),
        np.arange(2 * 8 * 8 * 3, dtype="uint16").reshape(2, 8, 8, 3),
    )
    (folder / "a.png").write_bytes(imagecodecs.png_encode(values[0]))
    write_pages(folder / "b.tif", values)
    tifffile.imwrite(folder / "c.tif", values[..., 0], imagej=True, compression="lzw")
    return sorted(folder.iterdir())


@given(which=st.integers(0, 2), damage=st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=4))
def test_a_damaged_deep_file_gives_pages_or_a_message(deep_files, which, damage):
    content, path = bytearray(deep_files[which].read_bytes()), deep_files[which].with_stem("damaged")
    for place, value in damage.items():
        content[place % len(content)] = value
    path.write_bytes(content)
    with suppress(UnreadableImage):
        pages = read_pages(path)
        assert all(page.ndim == 3 and page.size for page in pages)
