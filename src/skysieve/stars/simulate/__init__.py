"""Crowded fields with known truth. They are drawn by other code than the solver's."""
