# WBF as the ensemble-boxes package runs it by default.
type: wbf
iou_threshold: 0.55
rule: avg
