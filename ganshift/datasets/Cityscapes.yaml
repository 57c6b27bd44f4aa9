# Street scenes with fine masks (Cordts et al. 2016), for non-commercial use.
data:
  root: data/cityscapes/leftImg8bit
  masks: data/cityscapes/gtFine
  source: >-
    Cityscapes comes from https://www.cityscapes-dataset.com. Unpack leftImg8bit_trainvaltest.zip and
    gtFine_trainvaltest.zip in data/cityscapes, or say where they are with
    --set data.root=FOLDER data.masks=FOLDER.
  image_size: 128x256
  image_ending: _leftImg8bit
  mask_ending: _gtFine_labelIds
  classes: [unlabeled, ego_vehicle, rectification_border, out_of_roi, static, dynamic, ground, road, sidewalk,
            parking, rail_track, building, wall, fence, guard_rail, bridge, tunnel, pole, polegroup,
            traffic_light, traffic_sign, vegetation, terrain, sky, person, rider, car, truck, bus, caravan,
            trailer, train, motorcycle, bicycle]
  mask_groups:
    people: [person]
    cars: [car]
    bicycles: [bicycle, rider]
  kept_classes: [building, pole, traffic_light, traffic_sign]
