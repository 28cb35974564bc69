# The shipped models: lightning fit --config cifar10-small --model.arch senet
data:
  source: cifar10
  batch_size: 128
model:
  width: 0.25
  shift: 1
  flip: true
  optimizer: muon
  learning_rate: 0.03
trainer:
  max_epochs: 4
half: true
