"""The second process of `report.painter`: charts come in, and the bytes of their files go out."""

import os
import pickle
import sys
from contextlib import suppress

from pilot_dask.report.chart import Axis, Chart, Panel
from pilot_dask.report.paper.files import render

# The first figure loads the fonts.
render(Chart("", [Panel([], Axis("x"), Axis("y"))], height=1))
with suppress(EOFError):
    while True:
        pickle.dump(render(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
# The command waits for this process, and an orderly exit takes as long as a figure.
os._exit(0)
