grid:
  epsilon: [0.01, 0.05, 0.1]
  attack: [noise, fgsm, sensitive]
  surrogate: [VGG19, ResNet-50, Inception, SENet, FcaNet, SimpleViT]
report:
  claims:
    - {text: "One step on sensitive features beats FGSM by 3 to 8 points", method: sensitive, baseline: fgsm, points: 3, measure: both_correct}
