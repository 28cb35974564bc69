title: "prism with each ingredient taken out, on the images and victims that it was tuned on"
extends: common/hundred.yaml
data: {offset: 0}
model: {victims: [Inc-v3, Dense121, VGG16], passes: 100, probes: [margin]}
grid:
  attack:
    - prism
    - {label: no zoom, attack: prism, options: {ratio: 1}}
    - {label: black padding, attack: prism, options: {surround: false}}
    - {label: no colour jitter, attack: prism, options: {colour: 0}}
    - {label: no skip gradient, attack: prism, options: {gamma: 1}}
    - {label: no stride blur, attack: prism, options: {blur: false}}
    - {label: hard gates, attack: prism, options: {gates: 0}}
    - {label: all channels alike, attack: prism, options: {channels: false}}
    - {label: even steps, attack: prism, options: {first: 1.125, last: 1.125}}
report:
  claims:
    - {text: "prism gains margin from its zoom", method: prism, baseline: no zoom, measure: margin}
    - {text: "prism gains margin from blocks' surroundings", method: prism, baseline: black padding, measure: margin}
    - {text: "prism gains margin from colour jitter", method: prism, baseline: no colour jitter, measure: margin}
    - {text: "prism gains margin from the skip gradient", method: prism, baseline: no skip gradient, measure: margin}
    - {text: "prism gains margin from the stride blur", method: prism, baseline: no stride blur, measure: margin}
    - {text: "prism gains margin from soft gates", method: prism, baseline: hard gates, measure: margin}
    - {text: "prism gains margin from weak channels", method: prism, baseline: all channels alike, measure: margin}
    - {text: "prism gains margin from annealing", method: prism, baseline: even steps, measure: margin}
scales:
  small: {data: {offset: 60}} # images that chose no setting
