"""Adapters that hook boxmeld into detection frameworks. Each imports only its own framework."""
