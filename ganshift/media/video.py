"""Reading and writing video a frame at a time, through the ffmpeg that imageio-ffmpeg brings.

imageio's own reader repeats frames of a variable rate, and its writer rounds the rate to two decimals.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import IO

from PIL import Image

from ganshift.media.images import MOST_PIXELS, UnreadableImage
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, import_extra
from ganshift.misc.files import replacing

SUFFIXES = frozenset(f".{each}" for each in "mp4 m4v mov mkv webm avi wmv flv mpg mpeg mts m2ts 3gp".split())  # noqa: SIM905
SQUARE_PIXELS = "scale='if(eq(sar,1),iw,2*round(iw*sar/2))':ih"
DISCARDED = 4  # the flag of a packet that an edit list cuts away


class _Failed(Exception):
    """ffmpeg's first complaint."""


@dataclass(frozen=True)
class Video:
    path: Path
    frames: int
    rate: Fraction
    """The mean, so that a clip of variable rate keeps its length."""
    sound: set[str]
    """Its codecs."""
    start: Fraction
    """The seconds of sound before the first frame."""


def probe(path: Path) -> Video:
    """From ffmpeg's list of packets, without decoding any."""
    header, durations, start, end = "", Counter[int](), sys.maxsize, 0
    with _reading(path, "-map", "0:a?", "-c", "copy", "-f", "framecrc") as output:
        for line in map(bytes.decode, output):
            flags = re.search(r"F=0x(\w+)", line)
            if line.startswith("#"):
                header += line
            elif line.startswith("0,") and not (flags and int(flags[1], 16) & DISCARDED):
                decoded, shown, duration = map(int, line.split(",")[1:4])
                moment = max(decoded, shown)  # a missing time is hugely negative
                start, end = min(start, moment), max(end, moment + duration)
                durations[duration] += 1
    if not durations or not (base := re.search(r"#tb 0: (\d+/\d+)", header)):
        raise UnreadableImage(path, "it has no frames")
    tick, sound = Fraction(base[1]), set(re.findall(r"#codec_id [1-9]\d*: (\w+)", header))
    rate = durations.total() / (tick * max(1, end - start))
    usual = 1 / (tick * max(1, durations.most_common(1)[0][0]))
    is_standard = usual.denominator in (1, 1001)
    # Some containers lose the time of a frame at either end.
    if is_standard and abs(durations.total() * (usual / rate - 1)) <= 1:
        rate = usual
    return Video(
        path, durations.total(), rate.limit_denominator(10_000), sound, max(0, start) * tick * bool(sound)
    )


def video_frames(video: Video) -> Iterator[Image.Image]:
    """Upright, and with square pixels."""
    words = ["-fps_mode", "passthrough", "-vf", SQUARE_PIXELS, "-pix_fmt", "rgb24", "-c:v", "ppm"]
    with _reading(video.path, *words, "-f", "image2pipe") as output:
        while output.readline():
            width, height = map(int, output.readline().split())
            output.readline()
            yield Image.frombytes("RGB", (width, height), output.read(3 * width * height))


def write_video(path: Path, frames: Iterable[Image.Image], like: Video, comment: str) -> None:
    """H.264 in mp4, with the rate and the sound of `like`."""
    frames = iter(frames)
    if not (first := next(frames, None)):
        raise UnreadableImage(like.path, "none of its frames can be decoded")
    colours = "yuv444p" if first.width % 2 or first.height % 2 else "yuv420p"  # which needs even sides
    with replacing(path, sync=False) as partial:
        words = [
            *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{first.width}x{first.height}"),
            *(
                "-framerate",
                str(like.rate),
                "-itsoffset",
                f"{float(like.start):.6f}",
                "-i",
                "-",
                *_input(like.path),
                "-map",
                "0:v",
                "-map",
                "1:a?",
            ),
            *("-fps_mode", "passthrough", "-c:v", "libx264", "-crf", "17", "-pix_fmt", colours),
            *("-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709"),
            *("-c:a", "copy" if like.sound == {"aac"} else "aac"),
            *("-metadata", f"comment={comment}", "-movflags", "+faststart", "-y", f"file:{partial}"),
        ]
        try:
            with _ffmpeg(words, path, writing=True) as pipe, suppress(BrokenPipeError):
                for frame in itertools.chain([first], frames):
                    pipe.write(frame.convert("RGB").tobytes())
        except _Failed as error:
            raise UserError(
                f"Cannot write {path}: {error}. Check the free space and repeat the command."
            ) from error


def video_comment(path: Path) -> str:
    with _reading(path, "-c", "copy", "-f", "ffmetadata") as output:
        found = re.search(rb"^comment=(.*)", output.read(), re.MULTILINE)
    return found[1].decode(errors="replace") if found else ""


def _input(path: Path) -> list[str]:
    """A playlist under a video's name may not reach the network."""
    return ["-protocol_whitelist", "file", "-max_pixels", str(MOST_PIXELS), "-i", f"file:{path}"]


@contextmanager
def _reading(path: Path, *words: str) -> Iterator[IO[bytes]]:
    try:
        with _ffmpeg([*_input(path), "-map", "0:V:0", *words, "-"], path, writing=False) as output:
            yield output
    except _Failed as error:
        raise UnreadableImage(path, f"it is not a whole video ({error})") from error


@contextmanager
def _ffmpeg(words: list[str], path: Path, *, writing: bool) -> Iterator[IO[bytes]]:
    command = [import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe(), "-v", "error", *words]
    stdin, stdout = (subprocess.PIPE, None) if writing else (subprocess.DEVNULL, subprocess.PIPE)
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=errors)
        pipe = process.stdin or process.stdout
        assert pipe
        try:
            yield pipe
        except BaseException:
            process.kill()
            raise
        finally:
            with suppress(BrokenPipeError):
                pipe.close()
            process.wait()
        errors.seek(0)
        complaint = re.sub(r"\[.* @ \w+\] ", "", errors.readline().decode(errors="replace")).strip(". \r\n")
    if process.returncode:
        raise _Failed(complaint)
    if complaint:
        log.warning(f"{path} is damaged, so frames may be missing: {complaint}.")
