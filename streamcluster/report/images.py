"""Pictures inside the page. Importing Matplotlib would take longer than many a job."""

import base64
import struct
import zlib
from collections.abc import Sequence

import numpy as np

MOST_COLORS = 255


def png(codes: np.ndarray, colors: Sequence[str]) -> str:
    """A data URL of `colors[codes]`, which are as "#rrggbb". Code -1 is clear. See RFC 2083."""
    height, width = codes.shape
    lines = np.zeros((height, 1 + width), np.uint8)  # each starts with its filter: none
    lines[:, 1:] = codes + 1
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),  # 8 bits, into a palette
        b"PLTE": bytes.fromhex("ffffff" + "".join(colors).replace("#", "")),
        b"tRNS": b"\0",
        b"IDAT": zlib.compress(lines.tobytes(), 3),  # higher levels crawl on speckled maps
        b"IEND": b"",
    }
    file = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(own)) + kind + own + struct.pack(">I", zlib.crc32(kind + own))
        for kind, own in parts.items()
    )
    return "data:image/png;base64," + base64.b64encode(file).decode()


def ramp(stops: Sequence[str]) -> list[str]:
    """As many colours as an image can have, evenly from stop to stop."""
    channels = np.array([list(bytes.fromhex(stop[1:])) for stop in stops]).T
    at = np.linspace(0, len(stops) - 1, MOST_COLORS)
    mixed = np.array([np.interp(at, range(len(stops)), own) for own in channels]).T
    return ["#" + own.tobytes().hex() for own in mixed.round().astype(np.uint8)]


def shaded(values: np.ndarray, low: float, high: float, colors: Sequence[str]) -> str:
    """From the first colour at `low` to the last at `high`. NaN is clear."""
    share = np.clip((values - low) / (high - low), 0, 1) if high > low else 0 * values + 0.5
    return png(np.nan_to_num(np.rint(share * (len(colors) - 1)), nan=-1).astype(int), colors)
