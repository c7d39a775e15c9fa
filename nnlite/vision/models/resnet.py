"""ResNet (He et al., 2016), ResNeXt (Xie et al., 2017) and Wide ResNet (Zagoruyko, 2016)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnlite import nn
from nnlite.core.tensor import Tensor
from nnlite.vision.models.weights import published

Norm = Callable[[int], nn.Module]


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """A branch whose result is added to its input, or to `downsample` of that."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        width = planes * base_width // 64 * groups
        self._build(inplanes, width, planes, stride, groups, dilation, norm_layer or nn.BatchNorm2d)
        self.downsample, self.stride = downsample, stride

    _build: Callable[..., None]
    _branch: Callable[..., Tensor]

    def forward(self, x: Tensor) -> Any:
        return self.relu(self._branch(x) + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3 × 3 convolutions."""

    def _build(
        self, inputs: int, width: int, planes: int, stride: int, groups: int, gap: int, norm: Norm
    ) -> None:
        if (width, groups, gap) != (planes, 1, 1):
            raise ValueError("BasicBlock: expected groups=1, base_width=64 and dilation=1")
        self.conv1, self.bn1 = conv3x3(inputs, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)

    def _branch(self, x: Tensor) -> Any:
        return self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))


class Bottleneck(_Block):
    """A 3 × 3 convolution, which has the stride, between two 1 × 1 that narrow and widen."""

    expansion = 4

    def _build(
        self, inputs: int, width: int, planes: int, stride: int, groups: int, gap: int, norm: Norm
    ) -> None:
        outputs = planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inputs, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, stride, groups, gap), norm(width)
        self.conv3, self.bn3 = conv1x1(width, outputs), norm(outputs)
        self.relu = nn.ReLU(inplace=True)

    def _branch(self, x: Tensor) -> Any:
        x = self.relu(self.bn1(self.conv1(x)))
        return self.bn3(self.conv3(self.relu(self.bn2(self.conv2(x)))))


class ResNet(nn.Module):
    """From (N, 3, H, W) images to (N, num_classes) scores. `layers` counts each stage's blocks."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilate = replace_stride_with_dilation or (False,) * 3
        if len(dilate) != 3:
            raise ValueError(f"ResNet: got replace_stride_with_dilation={dilate}, expected three")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1, self.relu = self._norm_layer(64), nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2 = self._make_layer(block, 128, layers[1], 2, dilate[0])
        self.layer3 = self._make_layer(block, 256, layers[2], 2, dilate[1])
        self.layer4 = self._make_layer(block, 512, layers[3], 2, dilate[2])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(512 * block.expansion, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                last = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                nn.init.zeros_(last.weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        before = self.dilation
        if dilate:
            self.dilation, stride = before * stride, 1
        shortcut = None
        if (stride, inputs) != (1, outputs):
            shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs))
        self.inplanes, shape = outputs, (self.groups, self.base_width)
        return nn.Sequential(
            block(inputs, planes, stride, shortcut, *shape, before, norm),
            *(
                block(outputs, planes, 1, None, *shape, self.dilation, norm)
                for _ in range(1, blocks)
            ),
        )

    def _forward_impl(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Any:
        return self._forward_impl(x)


_18, _34 = partial(ResNet, BasicBlock, (2, 2, 2, 2)), partial(ResNet, BasicBlock, (3, 4, 6, 3))
_50, _101 = partial(ResNet, Bottleneck, (3, 4, 6, 3)), partial(ResNet, Bottleneck, (3, 4, 23, 3))
_152 = partial(ResNet, Bottleneck, (3, 8, 36, 3))

resnet18, ResNet18_Weights = published("ResNet18", _18, "f37072fd")
resnet34, ResNet34_Weights = published("ResNet34", _34, "b627a593")
resnet50, ResNet50_Weights = published("ResNet50", _50, "0676ba61", "11ad3fa6")
resnet101, ResNet101_Weights = published("ResNet101", _101, "63fe2227", "cd907fc2")
resnet152, ResNet152_Weights = published("ResNet152", _152, "394f9c45", "f82ba261")
resnext50_32x4d, ResNeXt50_32X4D_Weights = published(
    "ResNeXt50_32X4D", partial(_50, groups=32, width_per_group=4), "7cdf4587", "1a0047aa"
)
resnext101_32x8d, ResNeXt101_32X8D_Weights = published(
    "ResNeXt101_32X8D", partial(_101, groups=32, width_per_group=8), "8ba56ff5", "110c445d"
)
resnext101_64x4d, ResNeXt101_64X4D_Weights = published(
    "ResNeXt101_64X4D", partial(_101, groups=64, width_per_group=4), "173b62eb"
)
wide_resnet50_2, Wide_ResNet50_2_Weights = published(
    "Wide_ResNet50_2", partial(_50, width_per_group=128), "95faca4d", "9ba9bcbe"
)
wide_resnet101_2, Wide_ResNet101_2_Weights = published(
    "Wide_ResNet101_2", partial(_101, width_per_group=128), "32ee1156", "d733dc28"
)
