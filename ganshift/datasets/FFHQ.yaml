# 70,000 faces (Karras et al. 2019). FFHQ has no labels, so they come from FFHQ-Aging (Or-El et al. 2020).
data:
  root: data/ffhq/images1024x1024
  labels: data/ffhq/ffhq_aging_labels.csv
  source: >-
    FFHQ comes from https://github.com/NVlabs/ffhq-dataset, and ffhq_aging_labels.csv from
    https://github.com/royorel/FFHQ-Aging-Dataset. Put the folder images1024x1024 and that file in data/ffhq,
    or say where they are with --set data.root=FOLDER data.labels=FILE.
  usual_attributes: [gender]  # age_group and glasses are there too
