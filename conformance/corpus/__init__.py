"""From vector files to cases: read, validate, expand, select."""
