title: "SWFD, SU and DTMI from ResNet-50, on the second hundred NIPS images"
extends: common/hundred.yaml
grid: # with the earlier steps that leaderboard-targeted reads, so that it shares these runs
  - {attack: dtmi, steps: [[30, 100, 300]]}
  - {attack: su, steps: [[50, 300]]}
  - {attack: swfd, steps: [[14, 49, 149, 300]]}
report:
  steps: [300]
  victims: [Res50, Inc-v3, Dense121, VGG16, MobileNetV3] # the paper has no ViT
  claims:
    - {text: "With CE at 300 steps, SWFD beats SU", method: swfd, baseline: su}
    - {text: "With CE at 300 steps, SU beats DTMI", method: su, baseline: dtmi}
    - {text: "With CE at 300 steps, SWFD leads DTMI by 20 points or more (paper: 32)", method: swfd, baseline: dtmi, points: 20}
