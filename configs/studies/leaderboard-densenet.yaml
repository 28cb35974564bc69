title: "Targeted transfer from DenseNet-121 at equal cost"
extends: common/hundred.yaml
model: {surrogate: Dense121}
grid:
  passes: 100
  attack: [prism, s4st, dtmi]
report:
  claims:
    - {text: "From DenseNet-121, prism leads S4ST", method: prism, baseline: s4st}
    - {text: "From DenseNet-121, prism leads DTMI", method: prism, baseline: dtmi}
