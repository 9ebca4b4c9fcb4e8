"""Chooses and fits a method on labelled images. `running` is the way in."""
