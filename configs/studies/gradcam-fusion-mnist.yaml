title: "Sensitive features, Table 5: one step with fused masks on MNIST"
extends: [common/mnist.yaml, common/fusion.yaml]
