"""Measures failed requests and outages."""
