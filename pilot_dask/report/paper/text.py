"""Users' names as labels: wrapped, measured, and never read as mathematics."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

POINTS_PER_INCH = 72
SMALL, NORMAL = 8, 9
LINE_SPACING = 1.2
# The default font has no Chinese, Japanese or Korean.
EXTRA_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Hiragino Sans", "Microsoft YaHei")


def wrapped(text: str, width: int) -> str:
    """On lines of about `width` letters, broken after words. Nothing is cut, so different names stay different."""
    lines = []
    for paragraph in text.split("\n"):
        lines.append("")
        for piece in re.findall(rf"[^ _-]{{1,{width}}}[ _-]*|[ _-]+", printable(paragraph)):
            if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.strip() for line in lines).replace("$", r"\$")


def printable(text: str) -> str:
    """Control characters would make an SVG file unreadable."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def width_of(texts: Iterable[str], size: float = SMALL) -> float:
    """Of the longest line, in inches. Summing the letters' widths is far cheaper than laying the text out."""
    lines = (line for text in texts for line in text.split("\n"))
    return max((sum(map(_letter_width, line)) for line in lines), default=0) * size / POINTS_PER_INCH


def height_of(texts: Iterable[str], size: float = SMALL) -> float:
    """Of the text with the most lines, in inches."""
    n_lines = max((text.count("\n") + 1 for text in texts if text), default=0)
    return n_lines * size * LINE_SPACING / POINTS_PER_INCH


@cache
def font_families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in EXTRA_FONTS if name in installed)]


@cache
def _font() -> FT2Font:
    font = FT2Font(font_manager.findfont("DejaVu Sans"))
    font.set_size(POINTS_PER_INCH, POINTS_PER_INCH)
    return font


@cache
def _letter_width(letter: str) -> float:
    """In units of the font's size."""
    if unicodedata.east_asian_width(letter) in "WF" or not _font().get_char_index(ord(letter)):
        return 1.0
    # FreeType counts in 65,536ths of a pixel.
    return _font().load_char(ord(letter)).linearHoriAdvance / 2**16 / POINTS_PER_INCH
