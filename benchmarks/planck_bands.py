"""Makes the table of Planck's bands that skysieve ships, from the instrument models.

python -m benchmarks.planck_bands LFI_RIMO_R3.31.fits HFI_RIMO_R1.10.fits
"""

import sys
from pathlib import Path

import numpy as np

from skysieve.maps.inputs.bandpass import PLANCK_TABLE, read_band
from skysieve.maps.inputs.instruments import INSTRUMENTS
from skysieve.maps.model.emission import cmb

STEP = 0.01  # in ln(frequency)
FAINTEST = 1e-5  # of the largest weight, for a flat spectrum or the CMB
HEADING = """\
Quadrature of Planck's nine bands, made by benchmarks/planck_bands.py from the measured
bandpasses of ESA and the Planck Collaboration: LFI RIMO R3.31 and HFI RIMO R1.10.
channel, frequency (GHz), weight of the antenna temperature there"""


def quadrature(band):
    """Nodes and weights. Each sample is shared by the two nodes beside it.

    Nodes are sparse over an octave below the centre, where 857 GHz gets 0.7% of its CMB.
    """
    weight = band.transmission * band.ghz**2 * np.gradient(band.ghz)
    nodes = np.round(band.frequency * np.exp(STEP * np.r_[-400:-70:10, -70:71]), 3)
    hats = (np.interp(band.ghz, nodes, unit, 0, 0) for unit in np.eye(len(nodes)))
    shares = np.array([weight @ hat for hat in hats])
    seen = shares * np.array([np.ones(len(nodes)), cmb(nodes)])
    first, last = np.flatnonzero((FAINTEST * seen.max(1) < seen.T).any(1))[[0, -1]]
    kept = slice(max(first - 1, 0), last + 2)
    return nodes[kept], shares[kept] / shares[kept].sum()


def main(lfi, hfi):
    rows = []
    for name, channel in INSTRUMENTS.items():
        if name.startswith("planck"):
            band = read_band(Path(lfi if channel.frequency < 90 else hfi), channel.frequency, name)
            rows += [(int(name[7:]), *row) for row in zip(*quadrature(band), strict=True)]
    np.savetxt(PLANCK_TABLE, rows, "%d %.3f %.4g", header=HEADING)


if __name__ == "__main__":
    main(*sys.argv[1:])
