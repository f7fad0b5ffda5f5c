from skysieve.core.fits import card_text, hdu_bytes, header_bytes, padding, word_sum

__all__ = ["card_text", "hdu_bytes", "header_bytes", "padding", "word_sum"]
