"""Finds new defects, makes them small, and writes them up for the vendor."""
