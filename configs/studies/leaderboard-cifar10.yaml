title: "Untargeted transfer on CIFAR-10 at equal cost"
extends: common/cifar10.yaml
model: {epsilon: 8/255, rounding: true}
grid:
  - {attack: [prism, mi], steps: 30, surrogate: [VGG19, SENet, SimpleViT]}
  - attack: ata-fusion
    steps: 9 # three models, each for nine steps and a clean map
    surrogate:
      - {surrogate: VGG19, helpers: [ResNet-50, Inception]}
      - {surrogate: SENet, helpers: [FcaNet, SimpleViT]}
      - {surrogate: SimpleViT, helpers: [VGG19, ResNet-50]}
report:
  measures: [all]
  claims:
    - {text: "On CIFAR-10, prism leads MI", method: prism, baseline: mi}
    - {text: "On CIFAR-10, prism leads ata-fusion", method: prism, baseline: ata-fusion}
