"""Names and digests that the first release had otherwise. Users' files and options may still have those."""

#: How a name starts today, and how it started then.
_FORMER_STARTS = {"cudnn_graph/forward_fusion/": "cudnn_graph/forward_activation/"}

#: The released digests of cases that have since been corrected.
FORMER_DIGESTS = {
    "gemm/defects/more-splits-than-terms": "a8f3c70ebc5f1698",
    "gemm/defects/misaligned-int8-refusal[a.offset=0]": "12636ee04eb1bea2",
    "gemm/defects/misaligned-int8-refusal[a.offset=1]": "78b8e21cdfbad5b2",
}


def former_name(name: str) -> str:
    """Of an algorithm or an engine. The name itself, if it has not changed."""
    for start, former in _FORMER_STARTS.items():
        if name.startswith(start):
            return former + name.removeprefix(start)
    return name
