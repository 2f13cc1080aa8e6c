"""The stored keys of attributes and preferences. Changing one needs a migration."""

# Attributes of the whole project. Those of an image are "mirrored", "excluded",
# "calibration", "magnification", "needs_review", "review_reason", "note" and those of `VISIT`.
SCHEME = "scheme"
PIXEL_SIZE = "pixel_size"
VISIT = ("group", "time_point", "study_group", "day")  # In the order of the fields of `Visit`.

# Preferences. A key for one rater, account or method has the form "<kind>:<name>".
IMAGE_DIRECTORY = "image_directory"
VOLUME_MODE = "volume_mode"  # A `VolumeMode`; without it, every frame is listed.
SLICE_STACKS = "slice_stacks"  # The image ids of each volume's slices.
PICKED_SLICES = "picked_slices"
SELECTED_MODEL_ID = "selected_model_id"
IMPORTED_MODEL_ID = "imported_model_id"
LOCKED_PROPOSALS = "locked_proposals"
LANDMARK_FILE_DIGESTS = "landmark_file_digests"
UNVERIFIED_IMAGES = "unverified_images"  # Ids whose frames an older reader counted.
EXAMPLE_IMAGE = "example_image"
COVARIATES_PATH = "covariates_path"  # Relative to the project's directory, if it is below it.
REPEATS = "repeats"  # A list of `Repeat`.
REPEAT_OF_ACCOUNT = "repeat:{}"  # The number of the repeat that it has not left.
RATER_OF_ACCOUNT = "rater:{}"
BLIND_RATER = "blind:{}"
METHOD_SETTINGS = "settings:{}"
REPLACED_MODEL_ID = "replaced_model_id:{}"  # The imported model that a rater no longer uses.
MODEL_COMPARISON = "model_comparison:{}:{}"  # Of an imported model's id, for a rater.
MODEL_POINT_COUNTS = "point_counts:{}"
MODEL_LANDMARK_ERRORS = "landmark_errors:{}"
