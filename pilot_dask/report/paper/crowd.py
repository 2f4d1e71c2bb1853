"""Many dots, drawn quickly and still as vectors."""

import numpy as np
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform

# In pixels. A renderer would drop a stroke of no length at all.
STROKE_LENGTH = 0.01


class Crowd(PathCollection):
    """A scatter of round dots that draws all those of one size and colour as one path, of strokes with round ends.

    matplotlib styles and writes each dot of an SVG by itself, which took half the time of a whole report.
    """

    def draw(self, renderer: RendererBase) -> None:
        if not self.get_visible():
            return
        self.update_scalarmappable()
        places = self.get_offset_transform().transform(np.ma.filled(self.get_offsets(), np.nan))
        looks = np.empty((len(places), 5))
        looks[:, 0] = np.sqrt(self.get_sizes())
        looks[:, 1:] = self.get_facecolor()
        is_known = np.isfinite(places).all(axis=1)
        places, looks = places[is_known], looks[is_known]

        # Each look as one value, since numpy is slow to compare rows.
        keys = np.ascontiguousarray(looks).view(f"V{looks.itemsize * 5}").ravel()
        _, first, look_of_dot, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        renderer.open_group("dots")
        # Small dots lie over large ones, and rare colours over common ones.
        for look in np.lexsort([-counts, -looks[first, 0]]):
            diameter, *color = looks[first[look]]
            dots = places[look_of_dot == look]
            if rim := np.max(self.get_linewidth()):
                self._stroke(renderer, dots, diameter + rim, tuple(np.asarray(self.get_edgecolor())[0]))
            self._stroke(renderer, dots, diameter - rim, tuple(color))
        renderer.close_group("dots")

    def _stroke(self, renderer: RendererBase, dots: np.ndarray, diameter: float, color: tuple) -> None:
        ends = np.stack([dots, dots + STROKE_LENGTH], axis=1).reshape(-1, 2)
        path = Path(ends, np.tile([Path.MOVETO, Path.LINETO], len(dots)))
        path.should_simplify = False
        pen = renderer.new_gc()
        pen.set_clip_rectangle(self.get_clip_box())
        pen.set_foreground(color, isRGBA=True)
        pen.set_alpha(color[3])
        pen.set_linewidth(diameter)
        pen.set_capstyle("round")
        pen.set_snap(False)
        renderer.draw_path(pen, path, IdentityTransform())
        pen.restore()
