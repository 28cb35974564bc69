# The six models of the sensitive-features paper. It gives only the optimiser; the rest of training is our choice.
models:
  VGG19: {fit: {model: {arch: vgg19}}}
  ResNet-50: {fit: {model: {arch: resnet50}}}
  Inception: {fit: {model: {arch: inception}}}
  SENet: {fit: {model: {arch: senet}}}
  FcaNet: {fit: {model: {arch: fcanet}}}
  SimpleViT: {fit: {model: {arch: simplevit}}}
data: {batch_size: 250}
model: {rounding: false, probes: []} # the paper's budgets are not whole grey levels
report: {measures: [both_correct]}
scales:
  small:
    data: {limit: 1000}
