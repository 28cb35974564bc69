title: "SWFD, Fig. 1: how evenly each attack loads the deep features"
extends: common/swfd.yaml
models: {Res18: timm/resnet18.tv_in1k}
model: {surrogate: Res18, victims: [Res18], steps: 500, probes: [features]}
grid:
  attack:
    - {label: CE, attack: dtmi}
    - {label: CE-SU, attack: su}
    - {label: CE-SWFD, attack: swfd}
    - {label: Logit, attack: dtmi, options: {loss: logit}}
    - {label: Logit-SU, attack: su, options: {loss: logit}}
    - {label: Logit-SWFD, attack: swfd, options: {loss: logit}}
scales:
  small: {model: {steps: 100}}
