# Takes effect with `tools/test.py --tta`.
_base_ = "mmdet::yolox/yolox_nano_8xb8-300e_coco.py"

custom_imports = dict(imports=["boxmeld_adapters.mmdet"])
tta_model = dict(
    type="BoxmeldTTAModel",
    tta_cfg=dict(nms=dict(type="boxmeld.WBF", iou_threshold=0.6), max_per_img=100),
)

# Six views: three sizes around the model's own, each also mirrored.
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[
            [dict(type="Resize", scale=(side, side), keep_ratio=True) for side in (416, 320, 512)],
            # Before Pad, so that the padding is not mirrored with the image.
            [dict(type="RandomFlip", prob=0.0), dict(type="RandomFlip", prob=1.0)],
            [dict(type="Pad", pad_to_square=True, pad_val=dict(img=(114.0, 114.0, 114.0)))],
            [dict(type="LoadAnnotations", with_bbox=True)],
            [dict(type="PackDetInputs")],
        ],
    ),
]
