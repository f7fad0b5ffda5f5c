from skysieve.core.fits import header_text, open_fits, stamp, write_fits

__all__ = ["header_text", "open_fits", "stamp", "write_fits"]
