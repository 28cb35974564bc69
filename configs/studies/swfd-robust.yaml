title: "SWFD, Table IV: robust victims"
extends: common/swfd.yaml
grid:
  epsilon: [16/255, 32/255]
  surrogate: [Res50, Dense121]
  attack:
    - {label: CE, attack: dtmi}
    - {label: CE-SU, attack: su}
    - {label: CE-SWFD, attack: swfd}
    - {label: Logit, attack: dtmi, options: {loss: logit}}
    - {label: Logit-SU, attack: su, options: {loss: logit}}
    - {label: Logit-SWFD, attack: swfd, options: {loss: logit}}
report:
  published: SWFD IV
  steps: [500]
  victims: [SIN_IN, SIN, DA, Inc-v3adv, IncRes-v2ens]
  claims:
    - {text: "On robust victims with CE, SWFD leads SU by 7.06 points", method: CE-SWFD, baseline: CE-SU, points: 7.06}
    - {text: "On robust victims with Logit, SWFD leads SU by 7.06 points", method: Logit-SWFD, baseline: Logit-SU, points: 7.06}
scales:
  small: {report: {steps: [100]}}
