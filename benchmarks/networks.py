"""The distinct convolutions of two networks."""

from typing import NamedTuple

KINDS = ("forward", "backward_input", "backward_filter")


class Layer(NamedTuple):
    channels: int
    features: int
    extent: int
    taps: int
    stride: int = 1
    groups: int = 1


def resnet50() -> list[Layer]:
    layers, channels, extent = [Layer(3, 64, 224, 7, 2)], 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        after = extent // stride
        layers += [Layer(channels, width, extent, 1), Layer(width, width, extent, 3, stride)]
        layers += [Layer(channels, 4 * width, extent, 1, stride), Layer(width, 4 * width, after, 1)]
        layers += [Layer(4 * width, width, after, 1), Layer(width, width, after, 3)]
        channels, extent = 4 * width, after
    return list(dict.fromkeys(layers))


def mobilenet() -> list[Layer]:
    layers, channels, extent = [Layer(3, 32, 224, 3, 2)], 32, 112
    for features, stride in ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1), (1024, 2), (1024, 1)):
        layers += [
            Layer(channels, channels, extent, 3, stride, channels),
            Layer(channels, features, extent // stride, 1),
        ]
        channels, extent = features, extent // stride
    return layers
