"""Recipes that train Lamella's models and export them as ONNX files with cards."""
