extends: gradcam.yaml
data: {source: cifar10}
options: # the best of four values each in gradcam-tuning-cifar10, at its small scale
  sensitive: {threshold: 0.25}
  sensitive-fusion: {threshold: 0.25}
  ata: {weight: 0.001}
  ata-fusion: {weight: 1}
fit:
  data: {batch_size: 128}
  model: {shift: 4, flip: true}
  trainer: {max_epochs: 60}
scales:
  small:
    models:
      VGG19: checkpoints/cifar10-small/vgg19.ckpt
      ResNet-50: checkpoints/cifar10-small/resnet50.ckpt
      Inception: checkpoints/cifar10-small/inception.ckpt
      SENet: checkpoints/cifar10-small/senet.ckpt
      FcaNet: checkpoints/cifar10-small/fcanet.ckpt
      SimpleViT: checkpoints/cifar10-small/simplevit.ckpt
