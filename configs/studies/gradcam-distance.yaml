title: "Sensitive features, Table 8: L2 distance on CIFAR-10"
extends: [common/cifar10.yaml, common/one-step.yaml]
report:
  claims:
    - {text: "The L2 distance is about FGSM's (within 5%)", method: sensitive, baseline: fgsm, points: 5, measure: l2}
