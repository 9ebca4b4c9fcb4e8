# Keeps what two annotators or more agree on. People draw less alike than models do.
type: wbf
iou_threshold: 0.4
min_votes: 2
