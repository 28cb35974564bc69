title: "Sensitive features, Table 4: one step with fused masks on CIFAR-10"
extends: [common/cifar10.yaml, common/fusion.yaml]
