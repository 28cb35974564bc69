model: {steps: 10}
grid:
  - attack: [noise, bim, ata]
    surrogate: [VGG19, ResNet-50, Inception, SENet, FcaNet, SimpleViT]
  - attack: ata-fusion
    surrogate:
      - {surrogate: VGG19, helpers: [ResNet-50, Inception]}
      - {surrogate: ResNet-50, helpers: [Inception, SENet]}
      - {surrogate: Inception, helpers: [SENet, FcaNet]}
      - {surrogate: SENet, helpers: [FcaNet, SimpleViT]}
      - {surrogate: FcaNet, helpers: [SimpleViT, VGG19]}
      - {surrogate: SimpleViT, helpers: [VGG19, ResNet-50]}
report:
  claims:
    - {text: "ATA beats BIM", method: ata, baseline: bim, measure: both_correct}
    - {text: "Multi-step fusion beats ATA by 1 to 3 points", method: ata-fusion, baseline: ata, points: 1, measure: both_correct}
scales:
  small: {data: {limit: 300}}
