# lightning fit --config configs/mnist.yaml --model.arch vgg19
data:
  source: mnist
  batch_size: 64
model:
  shift: 2
  flip: false
trainer:
  max_epochs: 5
