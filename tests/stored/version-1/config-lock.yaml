version: 1
data:
  root: photos
  builtin: null
  name: photos
  source: ''
  image_size: 16x16
  channels: 3
  sampled: 100.0
  held_out: 0.1
  crop: 0.5
  flip: 0.5
model:
  base_width: 4
  max_width: 8
  downsamples: 2
  bottlenecks: 1
  mapping_width: 8
  style_dim: 8
  latent_dim: 16
train:
  recipe: fast
  steps: 4
  batch_size: 6
  lr: 0.001
  f_lr: 1.0e-05
  layer_rates: true
  beta1: 0.5
  beta2: 0.99
  weight_decay: 0.0001
  ema_decay: 0.999
  ema_ramp: 0.1
  augment: 0.0
  seed: 0
  scaling: fixed
  pretrained_model: null
loss:
  r1: 1.0
  r1_every: 8
  style: 1.0
  cycle: 2.0
  content: 1.5
  diversity: 2.0
  diversity_steps: 100000
  classify: 0.5
