title: "Sensitive features: choosing the unstated settings on MNIST"
extends: [common/mnist.yaml, common/tuning.yaml]
model: {epsilon: 0.2}
