title: "SWFD, Table VII: where the crop comes from"
# The paper attacks one unnamed image 1,600 times. This attacks 32 images 50 times each.
extends: common/swfd.yaml
data: {limit: 32, batch_size: 32}
model: {attack: swfd, surrogate: Dense121, victims: [Res50, VGG16, Inc-v3], steps: 500, options: {keep_ranked: 1, keep_random: 1}}
grid:
  options.region:
    - {label: Non-salient, options.region: background}
    - {label: Whole, options.region: whole}
    - {label: Salient, options.region: salient}
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
         25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
report:
  published: SWFD VII
  claims:
    - {text: "Crops of the salient region beat crops of the whole image", method: Salient, baseline: Whole}
    - {text: "Crops of the whole image beat crops of the rest", method: Whole, baseline: Non-salient}
scales:
  small: {model: {steps: 100}, grid: {seed: [0]}}
