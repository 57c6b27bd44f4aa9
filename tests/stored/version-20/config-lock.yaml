version: 20
data:
  root: portraits/images
  builtin: null
  name: p
  source: ''
  url: null
  checksum: null
  paired: false
  names: []
  direction: null
  image_size: 32x32
  load_size: null
  channels: 3
  value_range: {}
  formats: []
  sampled: 100.0
  held_out: 0.25
  crop: 0.0
  flip: 0.5
  labels: portraits/labels.csv
  partition: null
  attributes:
  - hat
  - eyeglasses
  usual_attributes:
  - hat
  - eyeglasses
  - hair
  all_attributes: false
  matched:
  - gender
  - Young
  masks: portraits/masks
  image_ending: ''
  mask_ending: ''
  classes:
  - background
  - skin
  - hair
  - left_eye
  - right_eye
  - mouth
  - clothes
  - eyeglasses
  - hat
  class_colours: {}
  class_pairs:
  - - left_eye
    - right_eye
  mask_groups: {}
  edited_classes:
    eyeglasses:
    - eyeglasses
    hair:
    - hair
    hat:
    - hat
  kept_classes:
  - left_eye
  - right_eye
  - mouth
model:
  parts:
  - editor
  base_width: 1
  style_dim: 64
  latent_dim: 16
  edits_masks: false
  modulated: true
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
  regions: true
  aligned: true
  symmetric: true
  framing: null
train:
  recipe: photo
  backbone: backbone.safetensors
  backbone_checksum: 5628e9d0
  parts:
  - editor
  steps: 4
  batch_size: 4
  lr: 0.05
  f_lr: 1.0e-06
  schedule: cosine
  warmup: 0
  milestones: []
  last_share: 0.1
  clip_norm: null
  layer_rates: false
  muon: 6.0
  beta1: 0.6
  beta2: 0.99
  weight_decay: 0.0
  ema_decay: 0.999
  ema_ramp: 0.15
  seed: 0
  scaling: fixed
  pretrained_model: null
loss:
  content: 6.0
  style: 30.0
  neighbours: 10.0
  smoothing: 0.05
  contrast: 8.0
  lead_in: true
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
