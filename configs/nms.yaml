# Keeps the best box of each cluster as it is.
type: nms
iou_threshold: 0.7
