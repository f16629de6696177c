"""Likelihoods, their scores, and the uncertainty of an estimate."""
