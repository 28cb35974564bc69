title: "Sensitive features, Table 2: one step on MNIST"
extends: [common/mnist.yaml, common/one-step.yaml]
