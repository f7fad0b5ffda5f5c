"""The result, its verdict and its files."""
