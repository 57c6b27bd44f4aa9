"""From HDR and wide-gamut video to the standard range and colours that the networks learnt.

The curves are those of ITU-R BT.2100. FFmpeg's own scaler leaves such frames dim and washed out.
"""

import numpy as np

PQ, HLG = 16, 18  # the numbers of ITU-T H.273, which FFmpeg uses
BT2020, DISPLAY_P3 = 9, 12
TO_BT709 = {
    BT2020: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    DISPLAY_P3: ((1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0983)),
}
WHITE_NITS, HLG_PEAK_NITS, PQ_PEAK_NITS = 203, 1000, 10_000
GAMMA, HLG_GAMMA = 2.4, 1.2
KNEE = 0.7  # of white's light; what is brighter is squeezed into the rest


def needs_mapping(curve: int, primaries: int) -> bool:
    return curve in (PQ, HLG) or primaries in TO_BT709


def to_standard_range(pixels: np.ndarray, curve: int, primaries: int) -> np.ndarray:
    """From (height, width, 3) 16-bit numbers to bytes."""
    light = _light(np.linspace(0, 1, 2**16), curve).astype(np.float32)[pixels]
    if primaries in TO_BT709:
        light = (light @ np.array(TO_BT709[primaries], np.float32).T).clip(min=0)
    if curve in (PQ, HLG):
        peak = np.maximum.reduce([*np.moveaxis(light, 2, 0)]).clip(min=KNEE)[..., None]
        excess = (peak - KNEE) / (1 - KNEE)
        light *= (KNEE + (1 - KNEE) * excess / (1 + excess)) / peak
    return (255 * light.clip(max=1) ** (1 / GAMMA)).round().astype(np.uint8)


def _light(signal: np.ndarray, curve: int) -> np.ndarray:
    """With white at 1. HLG's gamma goes on each channel, as in most converters."""
    if curve == PQ:
        root = signal ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        return share * PQ_PEAK_NITS / WHITE_NITS
    if curve == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright) ** HLG_GAMMA * HLG_PEAK_NITS / WHITE_NITS
    return signal**GAMMA
