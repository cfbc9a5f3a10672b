"""Turns other programs' descriptions of a workload into vectors."""
