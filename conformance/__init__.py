"""A conformance suite for GPU math libraries. The public Python API is `conformance.api`."""

__version__ = "0.1.0"
