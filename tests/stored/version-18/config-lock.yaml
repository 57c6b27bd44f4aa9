version: 18
data:
  root: photos
  builtin: null
  name: photos
  source: ''
  url: null
  checksum: null
  paired: false
  names: []
  direction: null
  image_size: 64x64
  load_size: null
  channels: 3
  value_range: {}
  formats: []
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
  parts:
  - editor
  base_width: 1
  style_dim: 16
  latent_dim: 16
  edits_masks: false
  modulated: false
  split_style: false
  guided: false
  backbone_layout:
  - - 4
    - 1
  - - 4
    - 1
  - - 6
    - 1
  - - 8
    - 1
  full_size_width: 1
  subjects: true
  palettes: false
  finest_size: null
  regions: false
train:
  recipe: photo
  backbone: backbone.safetensors
  backbone_checksum: 5628e9d0
  parts:
  - editor
  steps: 4
  batch_size: 4
  patch_size: null
  lr: 0.02
  f_lr: 1.0e-06
  schedule: trapezoid
  warmup: 0
  milestones: []
  last_share: 0.05
  clip_norm: null
  layer_rates: false
  muon: 6.0
  beta1: 0.5
  beta2: 0.99
  weight_decay: 0.0
  ema_decay: 0.999
  ema_ramp: 0.05
  seed: 0
  scaling: fixed
  pretrained_model: null
loss:
  content: 5.0
  style: 4.0
  cycle: 12.0
  partner: 0.0
  structure: 2.0
  neighbours: 14.0
  small_subject: 0.3
  smoothing: 0.05
custom:
  generator: null
  mapping: null
  style_encoder: null
  discriminator: null
  losses: {}
  optimiser: null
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
hardware:
  precision: fp32
