title: "Sensitive features, Table 3: whose mask works best, on CIFAR-10"
extends: common/cifar10.yaml
model: {attack: sensitive, epsilon: 0.1}
grid:
  surrogate: [VGG19, ResNet-50, Inception, SENet, FcaNet, SimpleViT]
  helpers: [VGG19, ResNet-50, Inception, SENet, FcaNet, SimpleViT]
report:
  claims:
    - text: "FcaNet's mask is no help: VGG19's does at least as well"
      method: sensitive (helpers=VGG19)
      baseline: sensitive (helpers=FcaNet)
      measure: both_correct
