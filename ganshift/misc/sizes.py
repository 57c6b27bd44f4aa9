"""Arithmetic on (height, width) pairs."""

Size = tuple[int, int]
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, as Pillow has them."""
CLASSIFIER_SIDE = 32


def nominal_size(size: Size) -> int:
    """The largest power of two that is not above the shorter side."""
    return 1 << (min(size).bit_length() - 1)


def round_to(size: tuple[float, float], multiple: int) -> Size:
    height, width = (max(1, round(side / multiple)) * multiple for side in size)
    return height, width


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
