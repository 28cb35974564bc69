title: "Untargeted transfer from ResNet-50 at equal cost"
extends: common/hundred.yaml
model: {targeted: false, epsilon: 8/255} # at 16/255 the best attacks all come close to 100%
grid:
  passes: [20, 100]
  attack: [prism, bsr, sia, mef, mi, dtmi, s4st, cfm, admix, pgn, vmi, si, sgm, bpa, fia, rpa,
           # With their authors' twenty copies, these have only one step or five.
           &bsr {attack: bsr, options: {copies: 2}},
           &sia {attack: sia, options: {copies: 2}},
           &mef {attack: mef, options: {samples: 2}}]
report:
  claims:
    - {text: "Untargeted, prism leads MI", method: prism, baseline: mi}
    - {text: "Untargeted, prism leads BSR", method: prism, baseline: bsr}
    - {text: "Untargeted, prism leads SIA", method: prism, baseline: sia}
    - {text: "Untargeted, prism leads MEF", method: prism, baseline: mef}
scales:
  small:
    grid:
      - {passes: [20, 100], attack: [prism, bsr, sia, mef, mi]}
      - {passes: 100, attack: [*bsr, *sia, *mef]}
  claims: # the attacks that the claims name, on all hundred images
    grid:
      - {passes: [20, 100], attack: [prism, bsr, sia, mef, mi]}
      - {passes: 20, attack: [*bsr, *sia, *mef]}
