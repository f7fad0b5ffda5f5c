"""What the fit and the planes share: bands, the star list, the scene and the flags."""
