"""The functions that combine values in a reduction or a scatter."""

from enum import StrEnum


class Reducer(StrEnum):
    SUM = "sum"
    PRODUCT = "product"
    MAX = "max"
    MIN = "min"
    #: Bitwise on integers.
    AND = "and"
    OR = "or"
