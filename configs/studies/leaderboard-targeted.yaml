title: "Targeted transfer from ResNet-50 at equal cost"
extends: common/hundred.yaml
grid:
  - passes: 100
    attack: [prism, s4st, ftm, cfm, everywhere, swfd, su, logit-margin, logit, potrip, dtmi, bsr, sia, admix, mef, pgn,
             vmi, si, ti, di, ni, mi, sgm, bpa, bim, pgd]
  - {passes: [30, 300], attack: [prism, s4st, ftm, cfm, swfd, dtmi]}
  - {passes: [10, 20, 50], attack: prism}
  - {passes: 601, attack: [swfd, su]} # their 300 steps
report:
  claims:
    - {text: "prism leads S4ST", method: prism, baseline: s4st}
    - {text: "prism leads CFM", method: prism, baseline: cfm}
    - {text: "prism leads FTM", method: prism, baseline: ftm}
    - {text: "At 300 passes prism leads S4ST by 10 points", method: prism, baseline: s4st, points: 10, passes: 300}
    - {text: "At 300 passes prism leads CFM by 10 points", method: prism, baseline: cfm, points: 10, passes: 300}
    - {text: "At 300 passes prism leads FTM by 10 points", method: prism, baseline: ftm, points: 10, passes: 300}
scales:
  small:
    grid:
      - {passes: [30, 100, 300], attack: [prism, s4st, cfm, ftm]}
      # The label keeps this swfd a run of its own, as it is in results/.
      - {passes: 100, attack: [logit-margin, su, everywhere, {attack: swfd, label: swfd}]}
      - {passes: 100, attack: [logit, potrip, bsr, sia, admix, mef, vmi, di, sgm, bpa]}
      - {passes: 300, attack: dtmi}
      - {passes: 601, attack: swfd}
  nearest: # part of the full grid, on all hundred images
    grid:
      - {passes: [30, 100, 300], attack: [prism, s4st, cfm, ftm]}
      - {passes: 100, attack: [logit-margin, logit, potrip, bpa, sia, swfd, di, vmi, bsr, su, mef, admix, everywhere, sgm, dtmi, pgn]}
