"""Simulated and public data to try drol on."""
