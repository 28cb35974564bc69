extends: gradcam.yaml
data: {source: cifar10}
fit:
  data: {batch_size: 128}
  model: {shift: 4, flip: true}
  trainer: {max_epochs: 60}
scales:
  small:
    fit: {model: {width: 0.25}, trainer: {max_epochs: 20}}
