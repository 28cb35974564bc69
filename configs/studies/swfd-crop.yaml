title: "SWFD, Fig. 5a: the crop's area"
extends: common/swfd.yaml
model: {attack: swfd, surrogate: Dense121, victims: [Res50, VGG16, Inc-v3], steps: 500}
grid:
  options.area: [0.2, 0.4, 0.6, 0.8]
  options.spread: [0.0, 0.1, 0.2, 0.3]
report:
  sweep: {rows: area, columns: spread}
  claims:
    - {text: "A crop of 0.2 beats one of 0.8", method: swfd, baseline: swfd (area=0.8)}
scales:
  small: {model: {steps: 100}, grid: {options.spread: [0.0, 0.1]}}
