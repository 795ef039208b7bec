"""Adds batch norm for training, and then folds it into the layers before it."""

from copy import deepcopy

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from greenfly_models.architectures import ConvNet


def with_batch_norm(network: ConvNet) -> ConvNet:
    network = deepcopy(network)
    for layers in (network.features, network.classifier):
        for index, layer in enumerate(layers[:-1]):
            if isinstance(layer, nn.Conv2d):
                layers[index] = nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels))
            elif isinstance(layer, nn.Linear):
                layers[index] = nn.Sequential(layer, nn.BatchNorm1d(layer.out_features))
    return network


def without_batch_norm(network: ConvNet) -> ConvNet:
    network = deepcopy(network).eval()
    for layers, fuse in ((network.features, fuse_conv_bn_eval), (network.classifier, fuse_linear_bn_eval)):
        for index, layer in enumerate(layers):
            if isinstance(layer, nn.Sequential):
                layers[index] = fuse(*layer)
    return network.requires_grad_(False)
