"""Variances, weights and cosmic rays."""
