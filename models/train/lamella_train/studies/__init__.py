"""Comparisons of training methods, each a set of recipe runs scored by `lamella evaluate`."""
