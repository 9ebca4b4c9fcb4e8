# NMS that averages in the boxes it drops.
type: nmw
iou_threshold: 0.55
