title: "Sensitive features, Fig. 1: where three ImageNet models look"
data: {source: data/nips2017, limit: 3}
models:
  ResNet-50: timm/resnet50.tv_in1k
  ShuffleNet v2: torchvision/shufflenet_v2_x1_0:IMAGENET1K_V1
  VGG19: timm/vgg19.tv_in1k
model: {probes: [maps], input_size: 224}
grid: {attack: sensitive, surrogate: ResNet-50}
scales:
  small: {data: {limit: 2}}
