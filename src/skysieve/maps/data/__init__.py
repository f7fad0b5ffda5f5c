"""The channels as they are fitted: their layout, their maps and their covariances."""
