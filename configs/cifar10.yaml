# lightning fit --config configs/cifar10.yaml --model.arch vgg19
data:
  source: cifar10
  batch_size: 128
model:
  shift: 4
  flip: true
trainer:
  max_epochs: 60
