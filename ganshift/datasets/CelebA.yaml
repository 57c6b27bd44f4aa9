# 202,599 aligned faces with 40 attributes (Liu et al. 2015), for non-commercial research.
data:
  root: data/celeba/img_align_celeba
  labels: data/celeba/list_attr_celeba.txt
  partition: data/celeba/list_eval_partition.txt
  source: >-
    CelebA comes from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html. Put the folder img_align_celeba,
    list_attr_celeba.txt and list_eval_partition.txt in data/celeba, or say where they are with
    --set data.root=FOLDER data.labels=FILE data.partition=FILE.
  usual_attributes: [gender, eyeglasses, hat]
