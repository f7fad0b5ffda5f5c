"""FGBuster on Q and U, with its indices fitted in patches. It runs in the peers' interpreter.

    python fgbuster_patches.py IN.npz NSIDE [TOLERANCE]

IN has maps[channel, 2, pixel] in uK_CMB, ghz, fwhm (arcmin), depth (uK arcmin) and mask[pixel]. It
prints the seconds of the fit, without the smoothing to one beam that FGBuster needs first.
"""

import sys
import time

import healpy
import numpy as np
from fgbuster import CMB, Dust, Synchrotron, basic_comp_sep

given = np.load(sys.argv[1])
maps, fwhm = given["maps"].astype(float), np.radians(given["fwhm"] / 60)
for own, more in zip(maps, np.sqrt(fwhm.max() ** 2 - fwhm**2), strict=True):
    own[:] = healpy.smoothing([0 * own[0], *own], more)[1:]
maps[..., ~given["mask"]] = healpy.UNSEEN
instrument = {"frequency": given["ghz"], "depth_p": given["depth"]}
components = [CMB(), Synchrotron(100.0), Dust(100.0)]
options = {"tol": float(sys.argv[3])} if len(sys.argv) > 3 else {}
start = time.perf_counter()
basic_comp_sep(components, instrument, maps, nside=int(sys.argv[2]), **options)
print(time.perf_counter() - start)
