title: "Sensitive features: choosing the unstated settings on CIFAR-10"
extends: [common/cifar10.yaml, common/tuning.yaml]
model: {epsilon: 0.01}
scales:
  small: # not the shipped models, which the tables report on
    fit: {model: {width: 0.125, shift: 1, optimizer: muon, learning_rate: 0.03}, trainer: {max_epochs: 2}}
    models:
      VGG19: {fit: {model: {arch: vgg19}}}
      SENet: {fit: {model: {arch: senet}}}
      FcaNet: {fit: {model: {arch: fcanet}, trainer: {max_epochs: 1}}}
      ResNet-50: {fit: {model: {arch: resnet50}, trainer: {max_epochs: 1}}}
