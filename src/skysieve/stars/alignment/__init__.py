"""Finding sources in an image, and the catalogue among them."""
