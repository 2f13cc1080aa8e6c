"""Files of annotation tools, each with tip at (40, 8) and base at (15, 27) on a 90 x 60 001.png."""

import json

VIA_REGIONS = [
    {
        "shape_attributes": {"name": "point", "cx": x, "cy": y},
        "region_attributes": {"quality": "good", "part": name},
    }
    for name, x, y in (("tip", 40, 8), ("base", 15, 27))
]


def make_labelme_shape(label, x, y, **fields):
    return {"label": label, "points": [[x + 0.5, y + 0.5]], "shape_type": "point", **fields}


def format_labelme(shapes, image="001.png", height=60, width=90):
    return json.dumps(
        {"shapes": shapes, "imagePath": image, "imageHeight": height, "imageWidth": width}
    )


def make_keypoint_result(label, x, y, **fields):
    value = {"x": (x + 0.5) / 0.9, "y": (y + 0.5) / 0.6, "keypointlabels": [label]}
    size = {"original_width": 90, "original_height": 60}
    return {"type": "keypointlabels", "from_name": "kp", "value": value, **size, **fields}


def format_json_cell(value):
    return '"' + json.dumps(value).replace('"', '""') + '"'


KEYPOINT_RESULTS = [make_keypoint_result("tip", 40, 8), make_keypoint_result("base", 15, 27)]
TOOL_FILES = {
    "labelme.json": format_labelme(
        [make_labelme_shape("tip", 40, 8), make_labelme_shape("base", 15, 27)]
    ),
    "label-studio.json": json.dumps(
        [
            {
                "data": {"image": "/data/upload/3/0a1b2c3d-001.png"},
                "annotations": [{"result": KEYPOINT_RESULTS}],
            }
        ]
    ),
    "cvat.xml": """<annotations><version>1.1</version>
        <image name="001.png" width="90" height="60"><skeleton label="leaf" source="manual">
        <points label="tip" outside="0" occluded="0" points="40.50,8.50"/>
        <points label="base" outside="0" occluded="0" points="15.50,27.50"/>
        </skeleton></image></annotations>""",
    "via.json": json.dumps({"001.png1": {"filename": "001.png", "regions": VIA_REGIONS}}),
    "via.csv": "filename,region_id,region_shape_attributes,region_attributes\n"
    + "".join(
        f"001.png,{index},{','.join(map(format_json_cell, region.values()))}\n"
        for index, region in enumerate(VIA_REGIONS)
    ),
    "sleap/p.000_001.analysis.csv": "track,frame_idx,instance.score,tip.x,tip.y,base.x,base.y\n"
    ",0,,40,8,15,27\n",
    "slicer-table/001.csv": "label,r,a,s,defined\ntip,-40,-8,0,1\nbase,-15,-27,0,1\n",
    "stereomorph/001.txt": "<shapes type=list>\n\t<landmarks.pixel type=matrix nrow=2 >\n"
    "\t\ttip\t40\t8\n\t\tbase\t15\t27\n\t</landmarks.pixel>\n</shapes>\n",
    "isbi/001.txt": "40,8\n15,27\n" + "1\n2\n" * 4,
    "yolo/001.txt": f"0 0.3 0.3 0.4 0.4 0.45 {8.5 / 60} 2 {15.5 / 90} {27.5 / 60} 2\n",
}
