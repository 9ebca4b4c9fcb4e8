"""How much, and how large, one call can take."""

NO_LIMIT = 2**31 - 1  # also the most rows in one call

# Past these, by bytes per number, an area would overflow.
LARGEST_COORDINATE = {4: 1e18, 8: 1e70}
