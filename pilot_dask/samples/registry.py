"""Every method, under the name that `--method` takes."""

from typing import Any

from pilot_dask.samples import composition, gaussians, gloscope, multiview, phemd, pilot, pseudobulk
from pilot_dask.samples.method import Method

METHODS: dict[str, Method[Any]] = {
    "multiview": multiview.MULTIVIEW,
    "pilot": pilot.PILOT,
    "pilot-gm-vae": gaussians.PILOT_GM_VAE,
    "pilot-gm": gaussians.PILOT_GM,
    "bures": gaussians.BURES,
    "qot": gaussians.QOT,
    "gloscope": gloscope.GLOSCOPE,
    "phemd": phemd.PHEMD,
    "pseudobulk": pseudobulk.PSEUDOBULK,
    "proportions": composition.PROPORTIONS,
    "proportions-phate": composition.PROPORTIONS_PHATE,
    "clr": composition.CLR,
}
