title: "Sensitive features: choosing the unstated settings on CIFAR-10"
extends: [common/cifar10.yaml, common/tuning.yaml]
model: {epsilon: 0.01}
