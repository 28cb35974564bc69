"""Classifiers: building, loading, and tuning them for use as surrogates."""
