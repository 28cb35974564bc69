# The SWFD paper's protocol. It names no weight files: docs/papers.md says how these were chosen.
data: {source: data/nips2017, batch_size: 10}
models:
  Res50: timm/resnet50.tv_in1k
  Dense121: timm/densenet121.tv_in1k
  VGG16: torchvision/vgg16_bn:IMAGENET1K_V1
  Inc-v3: timm/inception_v3.tv_in1k
  Res152: timm/resnet152.tv_in1k
  VGG19: torchvision/vgg19_bn:IMAGENET1K_V1
  MobileNet: torchvision/mobilenet_v3_large:IMAGENET1K_V1
  PNASNet: timm/pnasnet5large.tf_in1k
  SENet: timm/legacy_senet154.in1k
  SIN_IN:
    model: torchvision/resnet50
    weights: https://bitbucket.org/robert_geirhos/texture-vs-shape-pretrained-models/raw/60b770e128fffcbd8562a3ab3546c1a735432d03/resnet50_train_45_epochs_combined_IN_SF-2a0d100e.pth.tar
  SIN:
    model: torchvision/resnet50
    weights: https://bitbucket.org/robert_geirhos/texture-vs-shape-pretrained-models/raw/6f41d2e86fc60566f78de64ecff35cc61eb6436f/resnet50_train_60_epochs-c8e5653e.pth.tar
  DA:
    model: torchvision/resnet50
    weights: https://drive.usercontent.google.com/download?id=1DPRElQnBG66nd7GUphVm1t-5NroL7t7k&export=download&confirm=t
  Inc-v3adv: timm/inception_v3.tf_adv_in1k
  IncRes-v2ens: timm/inception_resnet_v2.tf_ens_adv_in1k
# Every study scores the same victims at the same steps, so that the tables share their cells.
model: {targeted: true, epsilon: 16/255, step_size: 2/255, steps: [100, 300, 500], rounding: false}
report: {measures: [all]}
scales:
  small:
    data: {limit: 10}
    model: {steps: [20, 60, 100]}
