"""Reading a few planes of a large three-dimensional array, wherever it is stored."""

import gzip
import shutil
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.reads import require_file

MAX_UNPACKED_BYTES = 200 * 10**9
"""Over sixty MUSE cubes."""

_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


class PlainFile:
    """The path of an uncompressed file. A gzip file is unpacked once, for this object's life."""

    def __init__(self, path: Path) -> None:
        require_file(path)
        self.path = path
        with path.open("rb") as stream:
            packed = stream.read(2) == b"\x1f\x8b"
        if packed:
            folder = tempfile.mkdtemp(prefix="skysieve-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = Path(folder) / "unpacked.fits"
            _unpack(path, self.path)


def _unpack(packed: Path, target: Path) -> None:
    try:
        with gzip.open(packed) as source, target.open("wb") as copy:
            while piece := source.read(1 << 22):
                copy.write(piece)
                refuse_above(packed, "bytes", copy.tell(), MAX_UNPACKED_BYTES, "Unpack it first")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = "it is truncated, or it is not a gzip file"
        raise InputError(packed, cause, "Download or copy it again") from error
    except OSError as error:
        cause = f"it cannot be unpacked in {target.parent.parent} ({error.strerror})"
        raise InputError(packed, cause, "Unpack it, or set TMPDIR to a larger disk") from error


class StoredPlanes:
    """An image extension, sliced along its first axis. Each read opens the file, so threads share
    nothing, and no mapping stays behind to count as resident memory."""

    def __init__(self, file: PlainFile, hdus: fits.HDUList, index: int) -> None:
        hdu = hdus[index]
        self.shape: tuple[int, ...] = hdu.shape
        self._file, self._index = file, index
        self._type = np.dtype(_TYPES[hdu.header["BITPIX"]])
        encoded = any(hdu.header.get(key, plain) != plain for key, plain in _PLAIN_CARDS)
        encoded |= isinstance(hdu, fits.CompImageHDU) or bool(
            hdus.fileinfo(index)["file"].compression
        )
        self._offset = None if encoded else hdus.fileinfo(index)["datLoc"]

    def __getitem__(self, planes: slice) -> Any:
        if self._offset is None:
            with fits.open(self._file.path, memmap=False) as hdus:
                return hdus[self._index].section[planes]
        values: Array = np.empty((planes.stop - planes.start, *self.shape[1:]), self._type)
        with self._file.path.open("rb") as stream:
            stream.seek(self._offset + planes.start * values.strides[0])
            if stream.readinto(values.reshape(-1).view(np.uint8).data) < values.nbytes:
                cause = "it became shorter while it was being read"
                raise InputError(self._file.path, cause, "Run again when it is complete")
        return values


_PLAIN_CARDS = (("BSCALE", 1), ("BZERO", 0), ("BLANK", None))
