"""Readers and writers. `reading` and `writing` pick among them."""
