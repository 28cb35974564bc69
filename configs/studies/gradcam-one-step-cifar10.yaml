title: "Sensitive features, Table 1: one step on CIFAR-10"
extends: [common/cifar10.yaml, common/one-step.yaml]
