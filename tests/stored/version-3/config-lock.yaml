version: 3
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
  labels: null
  partition: null
  attributes: []
  usual_attributes: []
  all_attributes: false
  masks: null
  image_ending: ''
  mask_ending: ''
  classes: []
  class_colours: {}
  class_pairs: []
  mask_groups: {}
  edited_classes: {}
  kept_classes: []
model:
  base_width: 4
  max_width: 8
  downsamples: 2
  bottlenecks: 1
  mapping_width: 8
  style_dim: 8
  latent_dim: 16
  parts:
  - editor
  edits_masks: false
  blend: false
  styled_end: true
  modulated: false
  split_style: false
  guided: false
train:
  recipe: fast
  parts:
  - editor
  steps: 4
  batch_size: 6
  lr: 0.0001
  f_lr: 1.0e-06
  schedule: cosine
  warmup: 1
  milestones: []
  last_share: 0.01
  schedule_steps: 4
  clip_norm: 5.0
  layer_rates: true
  beta1: 0.5
  beta2: 0.99
  weight_decay: 0.0001
  ema_decay: 0.999
  ema_ramp: 0.1
  augment: 0.6
  seed: 0
  scaling: fixed
  pretrained_model: null
loss:
  r1: 1.0
  r1_every: 8
  style: 0.1
  cycle: 1.5
  cycle_every: 2
  content: 4.0
  content_slack: 1.0
  diversity: 2.5
  diversity_steps: 100000
  classify: 0.4
  gate: 0.1
  painting: 10.0
custom:
  generator: null
  mapping:
    _target_: tests.own_parts.mapper
  style_encoder: null
  discriminator: null
  losses:
    dark:
      _target_: tests.own_parts.darkness
      _weight_: 0.5
  optimiser:
    _target_: torch.optim.RMSprop
    momentum: 0.5
  scheduler: null
  dataset: null
  transforms: {}
restore:
  at: last
  average: 1
  networks: []
  strict: null
  reset: null
  checksum: null
