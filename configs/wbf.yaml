# The default: each source votes once for a box, with its best score.
type: wbf
iou_threshold: 0.6
rule: vote
