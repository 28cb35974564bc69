title: "SWFD, Table II: DTMI, SU and SWFD with each loss"
extends: common/swfd.yaml
grid:
  surrogate: [Res50, Dense121, VGG16, Inc-v3]
  attack:
    - {label: CE, attack: dtmi}
    - {label: CE-SU, attack: su}
    - {label: CE-SWFD, attack: swfd}
    - {label: Logit, attack: dtmi, options: {loss: logit}}
    - {label: Logit-SU, attack: su, options: {loss: logit}}
    - {label: Logit-SWFD, attack: swfd, options: {loss: logit}}
report:
  published: SWFD II
  victims: [Res50, Dense121, VGG16, Inc-v3, Res152, VGG19, MobileNet, PNASNet, SENet]
  claims:
    - {text: "From ResNet-50 with CE, SWFD leads SU by 21.3 points", method: CE-SWFD, baseline: CE-SU, surrogate: Res50, points: 21.3}
    - {text: "From ResNet-50 with Logit, SWFD leads SU by 11.3 points", method: Logit-SWFD, baseline: Logit-SU, surrogate: Res50, points: 11.3}
    - {text: "From ResNet-50 with CE, SWFD leads DTMI by 36.8 points (Table II's mean)", method: CE-SWFD, baseline: CE, surrogate: Res50, points: 36.8}
    - {text: "With CE, SU beats DTMI", method: CE-SU, baseline: CE}
    - {text: "The Logit loss beats CE", method: Logit, baseline: CE}
