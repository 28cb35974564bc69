title: "SWFD, Table III: against six other attacks"
extends: common/swfd.yaml
grid:
  - surrogate: [Res50, Dense121, VGG16, Inc-v3]
    attack:
      - {label: PoTrip, attack: potrip}
      - {label: Admix, attack: admix}
      - {label: SIA, attack: sia}
      - {label: PGN, attack: pgn}
      - {label: SU, attack: su}
      - {label: SWFD, attack: swfd}
  - {label: BPA, attack: bpa, surrogate: Res50}
report:
  published: SWFD III
  steps: [300]
  victims: [Res50, Dense121, VGG16, Inc-v3, Res152, VGG19, MobileNet, PNASNet, SENet]
  claims:
    - {text: "SWFD beats PoTrip", method: SWFD, baseline: PoTrip}
    - {text: "SWFD beats Admix", method: SWFD, baseline: Admix}
    - {text: "SWFD beats SIA", method: SWFD, baseline: SIA}
    - {text: "SWFD beats PGN", method: SWFD, baseline: PGN}
    - {text: "SWFD beats BPA", method: SWFD, baseline: BPA}
    - {text: "SWFD beats SU", method: SWFD, baseline: SU}
scales:
  small: {report: {steps: [60]}}
