title: "SWFD, SU and DTMI from ResNet-50, on the second hundred NIPS images"
extends: common/hundred.yaml
grid: # with the earlier steps that leaderboard-targeted reads, so that it shares these runs
  - &dtmi {attack: dtmi, steps: [[30, 100, 300]]}
  - &su {attack: su, steps: [[50, 300]]}
  - &swfd {attack: swfd, steps: [[14, 49, 149, 300]]}
report:
  steps: [300]
  victims: [Res50, Inc-v3, Dense121, VGG16, MobileNetV3] # the paper has no ViT
  claims:
    - {text: "With CE at 300 steps, SWFD beats SU", method: swfd, baseline: su}
    - {text: "With CE at 300 steps, SU beats DTMI", method: su, baseline: dtmi}
    - {text: "With CE at 300 steps, SWFD leads DTMI by 20 points or more (paper: 32)", method: swfd, baseline: dtmi, points: 20}
scales:
  partial: # all three on 80 images, and the two that SWFD is compared with on all hundred
    grid: [{<<: *dtmi, data.limit: 80}, {<<: *su, data.limit: 80}, {<<: *swfd, data.limit: 80}, *dtmi, *su]
