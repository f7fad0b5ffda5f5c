"""How the light of a band's stars changes with each parameter of the optics."""

from dataclasses import replace
from functools import cache

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import over_items
from skysieve.stars.fit.design import Design
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.psf.interpolation import Splines
from skysieve.stars.solver.lanes import alone
from skysieve.stars.solver.stamps import Stamps

_BRIGHTEST = 1000
"""So many stars hold nearly all that the data say about the empirical correction."""


def derivatives(design: Design, flux: Array, indices: Array) -> Array:
    """[parameter, y, x], float32."""
    optics, xy, shape = design.optics, design.xy, design.optics.shape
    form, regions = optics.form(design.band.wavelength), optics.pointings
    pointings = [form]
    for region in range(1, 1 if regions is None else regions.max() + 1):
        pointings.append(replace(form, values=par.in_region(form.values, region)))

    @cache
    def of_shape(index: int, region: int) -> Array:
        """With one parameter of the profile or its elongation, in one pointing."""
        image = Psf.uniform(pointings[region].derivative(index), form.grid, shape).image(xy, flux)
        return image if regions is None else image * (regions == region)

    @cache
    def stamps_of(index: int) -> Stamps:
        boxes, change = design.stamps.boxes, Psf.uniform(form.derivative(index), form.grid, shape)
        return Stamps(boxes, change.stamps(xy, boxes)[None])

    images = np.zeros((len(indices), *shape), np.float32)
    light = flux[:, None] * par.field_terms(xy, shape)
    shapes = indices[(indices >= par.WIDTH) | np.isin(indices, par.ELONGATION)].tolist()
    over_items(lambda index: of_shape(index, 0), shapes)  # the slowest, side by side
    for image, index in zip(images, indices.tolist(), strict=True):
        if index in par.ASTROMETRY:
            axis, term = divmod(index - par.ASTROMETRY[0], 3)
            design.slopes[axis].draw(alone(light[:, term]), image[..., None])
        elif index in par.FIELD:
            group, term = divmod(index - par.FIELD[0], par.FIELD_TERMS)
            stamps_of(par.VARYING[group]).draw(alone(light[:, 1 + term]), image[..., None])
        elif index in par.REGIONS:
            region, place = divmod(index - par.REGIONS[0, 0], len(par.REGIONAL))
            if region < len(pointings) and par.REGIONAL[place] < len(form.values):
                image[:] = of_shape(int(par.REGIONAL[place]), region)
        elif index in shapes:
            image[:] = sum(of_shape(index, n) for n in range(len(pointings)))
    if (empirical := np.isin(indices, par.EMPIRICAL)).any():
        best, grid = np.argsort(-flux)[:_BRIGHTEST], form.grid
        splines = Splines(form.corrections(indices[empirical]), grid.oversampling)
        images[empirical] = splines.images(xy[best], flux[best], grid.core_spaxels, shape)
    return images
