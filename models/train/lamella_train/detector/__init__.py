"""The cell detector, which predicts one box and one score for each grid cell."""
