extends: gradcam.yaml
data: {source: mnist}
options: # the best of four values each in gradcam-tuning-mnist, at its small scale
  sensitive: {threshold: 0.25}
  sensitive-fusion: {threshold: 0.5}
  ata: {weight: 0.01}
  ata-fusion: {weight: 1}
fit:
  data: {batch_size: 64}
  trainer: {max_epochs: 5}
scales:
  small:
    fit: {model: {width: 0.125}, trainer: {max_epochs: 1}}
    models: {SimpleViT: {fit: {trainer: {max_epochs: 2}}}}
