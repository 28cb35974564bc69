extends: gradcam.yaml
data: {source: mnist}
fit:
  data: {batch_size: 64}
  trainer: {max_epochs: 5}
scales:
  small:
    fit: {model: {width: 0.125}, trainer: {max_epochs: 1}}
    models: {SimpleViT: {fit: {trainer: {max_epochs: 2}}}}
