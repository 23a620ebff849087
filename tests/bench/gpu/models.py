"""A ResNet and a transformer. The `blocks` of each are the units that FSDP2 shards."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        self.narrow = convolution(inputs, width, 1)
        self.mix = convolution(width, width, 3, stride)
        self.widen = convolution(width, outputs, 1)
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if keeps_shape else convolution(inputs, outputs, 1, stride)
        # Each block starts as its shortcut, so that depth does not magnify rounding errors.
        nn.init.zeros_(self.widen.get_parameter("1.weight"))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        branch: torch.Tensor = self.widen(self.mix(self.narrow(features).relu_()).relu_())
        return branch.add_(self.shortcut(features)).relu_()


class ResNet(nn.Module):
    """By default, ResNet-50."""

    def __init__(
        self, depths: Sequence[int] = (3, 4, 6, 3), width: int = 64, classes: int = 1000
    ) -> None:
        super().__init__()
        self.stem = convolution(3, width, 7, stride=2)
        self.blocks, channels = nn.Sequential(), width
        for stage, depth in enumerate(depths):
            for number in range(depth):
                stride = 2 if stage and not number else 1
                self.blocks.append(Bottleneck(channels, width << stage, stride))
                channels = 4 * (width << stage)
        self.head = nn.Linear(channels, classes)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features = functional.max_pool2d(self.stem(images).relu_(), 3, stride=2, padding=1)
        return functional.cross_entropy(self.head(self.blocks(features).mean((2, 3))), labels)


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        projected = self.project(states).unflatten(2, (3, self.heads, -1))
        query, key, value = (each.transpose(1, 2) for each in projected.unbind(2))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        states = states + self.merge(attended.transpose(1, 2).flatten(2))
        return torch.add(states, self.feed_forward(states))


class Transformer(nn.Module):
    """By default, a decoder with the sizes of the smallest GPT-2, but with a head of its own."""

    def __init__(
        self,
        layers: int = 12,
        width: int = 768,
        heads: int = 12,
        words: int = 50304,
        length: int = 1024,
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.blocks = nn.Sequential(*(DecoderBlock(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words, bias=False))

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.blocks(self.words(tokens) + self.positions))
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
