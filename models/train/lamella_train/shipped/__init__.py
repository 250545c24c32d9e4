"""Trains the shipped detectors, on outlines, points and unlabelled images."""
