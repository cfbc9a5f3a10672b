"""Convolution, through both of cuDNN's APIs."""

from conformance.backends.cuda import conv_graph, conv_legacy

APIS = {"cudnn_legacy": conv_legacy.offer, "cudnn_graph": conv_graph.offer}
