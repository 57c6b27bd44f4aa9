version: 15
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
  keep_depth: true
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
  matched: []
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
    hat:
    - hat
    eyeglasses:
    - eyeglasses
    hair:
    - hair
  kept_classes:
  - left_eye
  - right_eye
  - mouth
model:
  base_width: 1
  max_width: 64
  downsamples: 2
  bottlenecks: 1
  mapping_width: 128
  linear_mapping: false
  style_dim: 64
  latent_dim: 16
  parts:
  - editor
  - segmenter
  edits_masks: true
  blend: false
  styled_end: false
  skips: false
  even_styles: false
  patch_heads: false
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
  subjects: false
  full_size_width: 1
  sub_pixel: true
  regions: true
  aligned: true
  locates: false
  symmetric: false
  probes: false
  confines: false
  erases: false
  clears: false
  warps: false
  demodulate: false
train:
  recipe: photo
  backbone: backbone.safetensors
  backbone_checksum: 5628e9d0
  parts:
  - editor
  - segmenter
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
  ema_ramp: 0.05
  augment: 0.0
  recolour: true
  seed: 0
  scaling: fixed
  pretrained_model: null
loss:
  r1: 1.0
  r1_every: 8
  relativistic: false
  style: 5.0
  style_every: 1
  imitation: 0.0
  through_references: 0.0
  cycle: 1.0
  cycle_every: 1
  cycle_cell: 1
  cycle_crop: 1.0
  content: 5.0
  content_slack: 0.0
  structure: 10.0
  neighbours: 20.0
  partner: 0.0
  contrast: 3.0
  traces: 0.0
  probe: 0.0
  lead_in: true
  others_kept: 8.0
  small_subject: 0.0
  smoothing: 0.05
  clip_inward: false
  diversity: 1.0
  diversity_steps: 100000
  coarse_diversity: false
  classify: 0.0
  gate: 0.1
  painting: 10.0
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
