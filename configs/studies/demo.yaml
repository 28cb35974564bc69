title: Three small MNIST classifiers under attack
data: {source: mnist-sample, limit: 200, batch_size: 100}
fit:
  data: {batch_size: 64}
  model: {width: 0.125}
  trainer: {max_epochs: 3}
models:
  vgg19: {fit: {model: {arch: vgg19}}}
  senet: {fit: {model: {arch: senet}}}
  fcanet: {fit: {model: {arch: fcanet}}}
model: {epsilon: 0.2}
grid:
  attack: [noise, fgsm, sensitive, mi]
  surrogate: [vgg19, senet, fcanet]
