title: "SWFD, Table V: six other attacks on robust victims"
extends: common/swfd.yaml
grid:
  - surrogate: [Res50, Dense121]
    epsilon: [16/255, 32/255]
    attack:
      - {label: PoTrip, attack: potrip}
      - {label: Admix, attack: admix}
      - {label: SIA, attack: sia}
      - {label: PGN, attack: pgn}
      - {label: SU, attack: su}
      - {label: SWFD, attack: swfd}
  - {label: BPA, attack: bpa, surrogate: Res50, epsilon: [16/255, 32/255]}
report:
  published: SWFD V
  steps: [300]
  victims: [SIN_IN, SIN, DA, Inc-v3adv, IncRes-v2ens]
  claims:
    - {text: "SWFD beats PoTrip on robust victims", method: SWFD, baseline: PoTrip}
    - {text: "SWFD beats Admix on robust victims", method: SWFD, baseline: Admix}
    - {text: "SWFD beats SIA on robust victims", method: SWFD, baseline: SIA}
    - {text: "SWFD beats PGN on robust victims", method: SWFD, baseline: PGN}
    - {text: "SWFD beats BPA on robust victims", method: SWFD, baseline: BPA}
    - {text: "SWFD beats SU on robust victims", method: SWFD, baseline: SU}
scales:
  small: {report: {steps: [60]}}
