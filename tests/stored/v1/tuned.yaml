# Sources, in order: ["a.json", "b.json"]
type: wbf
iou_threshold: 0.69
rule: vote
min_votes: 1
weights:
- 0.89
- 0.64
class_agnostic: false
overlap: iou
