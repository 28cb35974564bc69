title: "SWFD, Fig. 3: success and gradient norm by step"
extends: common/swfd.yaml
model:
  surrogate: Dense121
  victims: [Res50]
  steps: [1, 10, 25, 50, 100, 150, 200, 250, 300, 350, 400, 450, 500]
  probes: [gradient]
grid:
  attack:
    - {label: CE, attack: dtmi}
    - {label: CE-SU, attack: su}
    - {label: CE-SWFD, attack: swfd}
    - {label: Logit, attack: dtmi, options: {loss: logit}}
    - {label: Logit-SU, attack: su, options: {loss: logit}}
    - {label: Logit-SWFD, attack: swfd, options: {loss: logit}}
scales:
  small: {model: {steps: [1, 10, 25, 50, 75, 100]}}
