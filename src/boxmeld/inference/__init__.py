"""Runs models on views of images."""
