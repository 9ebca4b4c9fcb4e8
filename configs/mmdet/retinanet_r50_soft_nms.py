_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"

custom_imports = dict(imports=["boxmeld_adapters.mmdet"])
model = dict(test_cfg=dict(nms=dict(type="boxmeld.SoftNMS", sigma=0.5)))
