"""Quality flags and the reasons for skipping a star, each defined once with its description."""

from enum import IntFlag, StrEnum


class StarFlag(IntFlag):
    """Bits of the `flags` column of the STARS table."""

    MERGED = 1
    BLENDED = 2
    EDGE = 4
    FOUND = 8
    MOVED = 16
    NO_MAGNITUDE = 32
    FORCED = 64
    POOR_FIT = 128
    MAGNITUDE_MISMATCH = 256
    LINES_MOVE = 512
    LINES_ONLY = 1024
    SATURATED = 2048
    UNSUPPORTED = 4096
    HIDDEN_COMPANION = 8192


class PlaneFlag(IntFlag):
    """Bits of the DQ image, one value for each star and wavelength."""

    NO_DATA = 1
    BAD_CORE = 2
    OUTLIER = 4
    AT_ZERO = 8
    NOT_CONVERGED = 16
    NEBULA = 32


class Reason(StrEnum):
    """Why a catalogue row is in the SKIPPED table."""

    UNRESOLVED = "unresolved"
    MERGED = "merged"
    OUTSIDE = "outside"
    MASKED = "masked"
    MAG_LIMIT = "mag_limit"
    EXCLUDED = "excluded"
    UNDETECTED = "undetected"


STAR_FLAGS = {
    StarFlag.MERGED: "The spectrum is the sum of stars that are too close to split",
    StarFlag.BLENDED: "Its noise correlates with a neighbour's by more than 0.5",
    StarFlag.EDGE: "More than a quarter of its light falls outside the field or under a mask",
    StarFlag.FOUND: "It was found in the cube, and is not in the catalogue",
    StarFlag.MOVED: "Its position was refined, as the cube contradicts the catalogue's",
    StarFlag.NO_MAGNITUDE: "The catalogue gives no magnitude",
    StarFlag.FORCED: "The user asked for it by id",
    StarFlag.POOR_FIT: "The residuals under it are well above the noise",
    StarFlag.MAGNITUDE_MISMATCH: "Its synthetic magnitude disagrees with the catalogue's",
    StarFlag.LINES_MOVE: "Its lines shift between the combined exposures, so nothing was rejected",
    StarFlag.LINES_ONLY: "It was found by an emission line, and has little or no continuum",
    StarFlag.SATURATED: "Its core is clipped and was masked, so it is measured from its wings",
    StarFlag.UNSUPPORTED: "The cube shows no star like the catalogue's at its place",
    StarFlag.HIDDEN_COMPANION: "Its centroid moves with wavelength, as a companion makes it",
}

PLANE_FLAGS = {
    PlaneFlag.NO_DATA: "The plane has no data under the star: flux and error are NaN",
    PlaneFlag.BAD_CORE: "A voxel in the star's core is missing; the error allows for it",
    PlaneFlag.OUTLIER: "A voxel in the star's core was rejected as a cosmic ray",
    PlaneFlag.AT_ZERO: "The non-negativity constraint holds the flux at zero",
    PlaneFlag.NOT_CONVERGED: "The solver did not converge on this plane",
    PlaneFlag.NEBULA: "Most of the variance is from gas that cannot be told from the star",
}

REASONS = {
    Reason.UNRESOLVED: "Too faint for its noise and neighbours; modelled as unresolved light",
    Reason.MERGED: "Too close to a brighter star, whose spectrum includes it",
    Reason.OUTSIDE: "Outside the field; any light that it sends in is modelled",
    Reason.MASKED: "Under a mask or dead spaxels; any light around them is modelled",
    Reason.MAG_LIMIT: "Fainter than the magnitude limit; its light is modelled",
    Reason.EXCLUDED: "Excluded by the user; its light is modelled",
    Reason.UNDETECTED: "It has no magnitude, and the cube shows no star there",
}
