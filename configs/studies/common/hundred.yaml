# The second hundred NIPS images, on which nothing was tuned, and five victims that timm serves.
data: {source: data/nips2017, offset: 100, limit: 100, batch_size: 20}
models:
  Res50: timm/resnet50.tv_in1k
  Inc-v3: timm/inception_v3.tv_in1k
  Dense121: timm/densenet121.tv_in1k
  VGG16: timm/vgg16.tv_in1k
  MobileNetV3: timm/mobilenetv3_large_100.ra_in1k
  ViT-S: timm/vit_small_patch16_224.augreg_in21k_ft_in1k
model: {surrogate: Res50, targeted: true, epsilon: 16/255, probes: []}
report: {measures: [all]}
scales:
  small: {data: {limit: 20}}
