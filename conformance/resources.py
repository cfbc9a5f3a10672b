"""Finds the shipped data, which lies beside the package in a checkout and inside it in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent

VECTORS = _ROOT / "vectors"
SCHEMAS = _ROOT / "schemas"
SHIPPED_EXPECTATIONS = _ROOT / "expectations" / "vendor.json"
