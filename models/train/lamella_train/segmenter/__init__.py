"""The segmenter: a probability for each class at each pixel."""
