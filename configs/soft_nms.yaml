# Lowers the scores of overlapping boxes instead of dropping them.
type: soft_nms
decay: gaussian
sigma: 0.5
min_score: 0.001
