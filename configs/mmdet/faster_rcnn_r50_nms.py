_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"

custom_imports = dict(imports=["boxmeld_adapters.mmdet"])
# Both stages keep their thresholds from the base config.
model = dict(
    test_cfg=dict(
        rpn=dict(nms=dict(type="boxmeld.NMS")),
        rcnn=dict(nms=dict(type="boxmeld.NMS")),
    )
)
