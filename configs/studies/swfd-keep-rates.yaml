title: "SWFD, Fig. 4: the drop's layer and keep rates"
extends: common/swfd.yaml
model: {attack: swfd, victims: [Res50, Dense121, VGG16, Inc-v3], steps: 500}
grid:
  surrogate: [Res50, Dense121, VGG16, Inc-v3]
  options.layer: [1, 2, 3, 4]
  options.keep_ranked: [0.5, 0.7, 0.9]
  options.keep_random: [0.5, 0.7, 0.9]
report:
  sweep: {rows: keep_ranked, columns: keep_random}
  claims:
    - text: "The drop does more at stage 3 than at stage 1"
      method: swfd (layer=3)
      baseline: swfd (layer=1)
scales:
  small: {model: {steps: 100}, grid: {surrogate: [Res50], options.layer: [1, 3]}}
