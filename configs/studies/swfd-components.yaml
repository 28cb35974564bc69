title: "SWFD, Table VI: what each component adds"
extends: common/swfd.yaml
grid:
  surrogate: [Res50, Dense121, VGG16, Inc-v3]
  attack:
    - {label: Neither, attack: dtmi, options: {loss: logit}}
    - {label: Salient region, attack: swfd, options: {loss: logit, keep_ranked: 1, keep_random: 1}}
    - {label: Feature drop, attack: swfd, options: {loss: logit, region: null}}
    - {label: Both, attack: swfd, options: {loss: logit}}
report:
  published: SWFD VI
  steps: [500]
  victims: [Res50, Dense121, VGG16, Inc-v3]
  claims:
    - {text: "The salient region alone adds 3.5 points", method: Salient region, baseline: Neither, points: 3.5}
    - {text: "The feature drop alone adds 6.7 points", method: Feature drop, baseline: Neither, points: 6.7}
    - {text: "Both together add 9.0 points", method: Both, baseline: Neither, points: 9.0}
scales:
  small: {report: {steps: [100]}}
