"""The table of boxes, its geometries, and the checks on what users pass in."""
