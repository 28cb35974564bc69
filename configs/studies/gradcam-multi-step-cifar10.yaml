title: "Sensitive features, Table 6: many steps on CIFAR-10"
extends: [common/cifar10.yaml, common/multi-step.yaml]
model: {epsilon: 0.01}
