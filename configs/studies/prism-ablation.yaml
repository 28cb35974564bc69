title: "prism with each ingredient taken out, on the images and victims that it was tuned on"
extends: common/hundred.yaml
data: {offset: 0}
model: {victims: [Inc-v3, Dense121, VGG16], probes: [margin]}
grid:
  - &long
    passes: 100
    attack:
      - prism
      - {label: black padding, attack: prism, options: {surround: false}}
      - &skip {label: no skip gradient, attack: prism, options: {gamma: 1}}
      - &blur {label: no stride blur, attack: prism, options: {blur: false}}
      - {label: all channels alike, attack: prism, options: {channels: false}}
      - {label: hard gates, attack: prism, options: {gates: 0}}
      - {label: no zoom, attack: prism, options: {ratio: 1}}
  - &untargeted
    passes: 20
    targeted: false
    epsilon: 4/255
    attack:
      - prism
      - {label: the label's logit, attack: prism, options: {odds: false}}
      - {label: the targeted zoom, attack: prism, options: {ratio: 1.9}}
  - &short {passes: 30, attack: [prism, *skip, *blur]} # the two smallest effects, again
report:
  claims:
    - {text: "prism gains margin from its zoom", method: prism, baseline: no zoom, measure: margin}
    - {text: "prism gains margin from blocks' surroundings", method: prism, baseline: black padding, measure: margin}
    - {text: "prism gains margin from the skip gradient", method: prism, baseline: no skip gradient, measure: margin}
    - &blur-gains
      {text: "prism gains margin from the stride blur", method: prism, baseline: no stride blur, measure: margin}
    - {text: "prism gains margin from soft gates", method: prism, baseline: hard gates, measure: margin}
    - {text: "prism gains margin from weak channels", method: prism, baseline: all channels alike, measure: margin}
    - {text: "Untargeted, it gains margin from the odds", method: prism, baseline: the label's logit, measure: margin}
    - {text: "Untargeted, it gains margin from less zoom", method: prism, baseline: the targeted zoom, measure: margin}
scales:
  small:
    data: {offset: 60} # images that chose no setting's value
    grid: [*long, *untargeted, {<<: *short, data.limit: 40}]
  blur: # the smallest effect, on all hundred images
    grid: {passes: 30, attack: [prism, *blur]}
    report: {claims: [*blur-gains]}
