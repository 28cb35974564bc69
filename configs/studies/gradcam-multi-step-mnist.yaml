title: "Sensitive features, Table 7: many steps on MNIST"
extends: [common/mnist.yaml, common/multi-step.yaml]
model: {epsilon: 0.2}
