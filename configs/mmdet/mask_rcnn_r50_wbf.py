_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"

custom_imports = dict(imports=["boxmeld_adapters.mmdet"])
model = dict(test_cfg=dict(rcnn=dict(nms=dict(type="boxmeld.WBF", iou_threshold=0.6))))
