"""Maximum input sizes, each well above normal use. Larger input is rejected."""

MAX_LANDMARKS = 2_000
MAX_PIXELS = 250_000_000
MAX_VOXELS = 1 << 30  # Twice a CT of 512 × 512 × 2,000.
MAX_FRAMES = 1_000_000
MAX_POINTS = 50_000_000  # Images times landmarks: a small file can declare many of each.
MAX_LANDMARK_FILE_BYTES = 1 << 30
MAX_SINGLE_SHAPE_FILE_BYTES = 8 << 20  # `MAX_LANDMARKS` take about 1 MB in the most verbose format.
MAX_ROI_SET_BYTES = 128 << 20  # Decompressed: a million points, with one ROI per point.
MAX_DEFLATED_DICOM_BYTES = 1 << 30  # Decompressed; such a file can only be read whole.
MAX_TOML_BYTES = 16 << 20  # A scheme, or settings.
MAX_MODEL_BYTES = 1 << 30
MAX_MODEL_JSON_BYTES = MAX_MODEL_BYTES // 32  # JSON grows up to thirtyfold when it is parsed.
