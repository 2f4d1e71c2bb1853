from pathlib import Path

import numpy as np
from PIL import Image


def write_png(pixels: np.ndarray, dpi: int, path: Path) -> None:
    Image.fromarray(pixels).convert("RGB").save(path, dpi=(dpi, dpi), compress_level=1)
