# CelebAMask-HQ: 30,000 faces with 40 attributes and masks (Lee et al. 2020), for non-commercial research.
data:
  root: data/CelebAMask-HQ/CelebA-HQ-img
  labels: data/CelebAMask-HQ/CelebAMask-HQ-attribute-anno.txt
  masks: data/CelebAMask-HQ/CelebAMask-HQ-mask-anno
  source: >-
    CelebAMask-HQ comes from https://github.com/switchablenorms/CelebAMask-HQ. Unpack it so that
    data/CelebAMask-HQ/CelebA-HQ-img exists, or say where its parts are with
    --set data.root=FOLDER data.labels=FILE data.masks=FOLDER.
  usual_attributes: [gender, eyeglasses, hat]
  classes: [background, skin, nose, eye_g, l_eye, r_eye, l_brow, r_brow, l_ear, r_ear, mouth, u_lip, l_lip,
            hair, hat, ear_r, neck_l, neck, cloth]
  class_colours:
    background: [0, 0, 0]
    skin: [204, 0, 0]
    nose: [76, 153, 0]
    eye_g: [204, 204, 0]
    l_eye: [51, 51, 255]
    r_eye: [204, 0, 204]
    l_brow: [0, 255, 255]
    r_brow: [255, 204, 204]
    l_ear: [102, 51, 0]
    r_ear: [255, 0, 0]
    mouth: [102, 204, 0]
    u_lip: [255, 255, 0]
    l_lip: [0, 0, 153]
    hair: [0, 0, 204]
    hat: [255, 51, 153]
    ear_r: [0, 204, 204]
    neck_l: [0, 51, 0]
    neck: [255, 153, 51]
    cloth: [0, 204, 0]
  class_pairs: [[l_eye, r_eye], [l_brow, r_brow], [l_ear, r_ear]]
  # For masks that come without the table (data.labels=null). Its columns win where both are there.
  mask_groups:
    eyeglasses: [eye_g]
    hat: [hat]
    earrings: [ear_r]
  edited_classes:
    bangs: [hair]
    hair: [hair]
    Smiling: [mouth, u_lip, l_lip]
  kept_classes: [nose, l_eye, r_eye, mouth, u_lip, l_lip]
