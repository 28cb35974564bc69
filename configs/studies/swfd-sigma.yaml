title: "SWFD, Fig. 5b: the drop's randomness at each layer"
extends: common/swfd.yaml
model: {attack: swfd, surrogate: Inc-v3, victims: [Res50, Dense121, VGG16], steps: 500}
grid:
  options.layer: [1, 2, 3, 4]
  options.sigma: [0.7, 0.9, 1.1, 1.3, 1.5]
report:
  sweep: {rows: layer, columns: sigma}
scales:
  small: {model: {steps: 100}, grid: {options.sigma: [0.7, 1.1, 1.5]}}
