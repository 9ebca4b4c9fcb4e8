_base_ = "mmdet::yolox/yolox_nano_8xb8-300e_coco.py"

custom_imports = dict(imports=["boxmeld_adapters.mmdet"])
model = dict(test_cfg=dict(nms=dict(type="boxmeld.WBF", iou_threshold=0.6)))
