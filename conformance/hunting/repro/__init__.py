"""Writes a standalone C++ program that makes the same library call as one check."""
