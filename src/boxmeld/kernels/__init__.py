"""The arithmetic (`formulas`), and the back ends that run it (`cpu`, `cuda`)."""
