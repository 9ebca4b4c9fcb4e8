"""The table that every file becomes, and how several are checked and brought together."""
