"""Every method, under the name that `--method` takes."""

from pilot_dask.samples import pilot
from pilot_dask.samples.method import Method

METHODS: dict[str, Method] = {
    "pilot": pilot.PILOT,
}
