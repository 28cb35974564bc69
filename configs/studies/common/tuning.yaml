# Four values of each setting that the paper leaves out, on validation images and on models that no table reports.
data: {split: validation, limit: 500}
fit: {seed_everything: 1}
model: {victims: [VGG19, SENet, FcaNet, ResNet-50]}
grid:
  - {attack: sensitive, options.threshold: [0.05, 0.1, 0.25, 0.5], epsilon: 0.1, surrogate: [VGG19, SENet]}
  - attack: sensitive-fusion
    options.threshold: [0.05, 0.1, 0.25, 0.5]
    epsilon: 0.1
    surrogate: &trios
      - {surrogate: VGG19, helpers: [SENet, FcaNet]}
      - {surrogate: SENet, helpers: [FcaNet, ResNet-50]}
  - {attack: ata, options.weight: [0.001, 0.01, 0.1, 1], surrogate: [VGG19, SENet]}
  - {attack: ata-fusion, options.weight: [0.001, 0.01, 0.1, 1], surrogate: *trios}
scales:
  small: {data: {limit: 500}}
