"""Reading and writing GIFs a frame at a time. Pillow's writer holds every frame, and merges equal ones."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import GifImagePlugin, Image, ImageSequence

from ganshift.media.images import opened
from ganshift.misc.files import replacing

CLEAR = 255  # the palette's entry for transparent pixels
RESTORE_BACKGROUND = 2


def gif_frames(path: Path) -> Iterator[Image.Image]:
    """Each has its `duration` in its `info`, and the `loop` count if the GIF has one."""
    with opened(path) as gif:
        for frame in ImageSequence.Iterator(gif):
            yield frame.convert("RGBA" if frame.has_transparency_data else "RGB")


def write_gif(path: Path, frames: Iterable[tuple[Image.Image, int]], loop: int | None, comment: str) -> None:
    """Each frame comes with its milliseconds. A `loop` of 0 is for ever."""
    with replacing(path, sync=False) as partial, partial.open("wb") as file:
        for number, (frame, duration) in enumerate(frames):
            indexed = frame.convert("RGB").quantize(CLEAR)
            indexed.putpalette(((indexed.getpalette() or []) + [0] * 768)[:768])
            extras: dict[str, Any] = {}
            if frame.mode == "RGBA":
                indexed.paste(CLEAR, mask=frame.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
                extras = {"transparency": CLEAR, "disposal": RESTORE_BACKGROUND}
            if number == 0:
                about = {"comment": comment, "duration": 1, "loop": loop}
                file.writelines(GifImagePlugin.getheader(indexed.copy(), info=about)[0])
            file.writelines(
                GifImagePlugin.getdata(indexed, duration=duration, include_color_table=True, **extras)
            )
        file.write(b";")
