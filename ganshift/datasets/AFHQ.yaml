# Animal faces (Choi et al. 2020), with the settings that StarGAN v2 published.
data:
  root: data/afhq
  source: >-
    AFHQ comes from https://github.com/clovaai/stargan-v2 (CC BY-NC 4.0). Unpack it so that
    data/afhq/train/cat exists, or say where it is with --set data.root=FOLDER.
  image_size: 256
model:
  base_width: 64
  max_width: 512
  downsamples: 4
  bottlenecks: 2
  mapping_width: 512
  linear_mapping: false
  styled_end: false
  skips: false
  even_styles: false
  patch_heads: false
train:
  recipe: fast  # --recipe stargan2 takes the published step too
  steps: 100000
  batch_size: 8
  lr: 1e-4
  layer_rates: false
  muon: 0
  beta1: 0
  augment: 0
loss:
  r1: 1
  relativistic: false
  style: 1
  through_references: 0
  cycle: 1
  content: 0
  diversity: 2
  diversity_steps: 100000
  classify: 0
