grid:
  - epsilon: [0.01, 0.05, 0.1]
    attack: [fgsm, sensitive]
    surrogate: [VGG19, ResNet-50, Inception, SENet, FcaNet, SimpleViT]
  - epsilon: [0.01, 0.05, 0.1]
    attack: sensitive-fusion
    seed: [0, 1, 2, 3, 4]
    surrogate:
      - {surrogate: VGG19, helpers: [ResNet-50, Inception]}
      - {surrogate: ResNet-50, helpers: [Inception, SENet]}
      - {surrogate: Inception, helpers: [SENet, FcaNet]}
      - {surrogate: SENet, helpers: [FcaNet, SimpleViT]}
      - {surrogate: FcaNet, helpers: [SimpleViT, VGG19]}
      - {surrogate: SimpleViT, helpers: [VGG19, ResNet-50]}
report:
  claims:
    - {text: "One-step fusion beats FGSM", method: sensitive-fusion, baseline: fgsm, measure: both_correct}
    - {text: "One-step fusion beats a single model's mask", method: sensitive-fusion, baseline: sensitive, measure: both_correct}
