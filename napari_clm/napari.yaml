name: napari-clm
display_name: napari-clm
categories: ["Annotation", "Measurement"]
contributions:
  commands:
    - id: napari-clm.dock
      title: Annotate landmarks and train models
      python_name: napari_clm.ui.dock:Dock
    - id: napari-clm.read_project
      title: Open a landmark project
      python_name: napari_clm.ui.launch:get_reader
    - id: napari-clm.open_sample
      title: Open the sample project
      python_name: napari_clm.ui.launch:open_sample
    - id: napari-clm.open_volume_sample
      title: Open the 3-D sample project
      python_name: napari_clm.ui.launch:open_volume_sample
    - id: napari-clm.locate
      title: Locate landmarks
      python_name: napari_clm.ui.plugin.locate:LocateWidget
    - id: napari-clm.train
      title: Train from layers
      python_name: napari_clm.ui.plugin.train:TrainWidget
    - id: napari-clm.start_study
      title: Start a study from layers
      python_name: napari_clm.ui.plugin.study:StudyWidget
    - id: napari-clm.open_landmarks
      title: Open landmarks
      python_name: napari_clm.ui.plugin.open_file:OpenLandmarksWidget
    - id: napari-clm.read_landmarks
      title: Read a landmark file
      python_name: napari_clm.ui.plugin.reader:get_landmark_reader
    - id: napari-clm.read_model
      title: Open a landmark model
      python_name: napari_clm.ui.launch:get_model_reader
    - id: napari-clm.write_landmarks
      title: Save named landmarks
      python_name: napari_clm.ui.plugin.writer:write_points
  widgets:
    - command: napari-clm.dock
      display_name: Landmarks
    - command: napari-clm.locate
      display_name: Locate landmarks
    - command: napari-clm.train
      display_name: Train from layers
    - command: napari-clm.start_study
      display_name: Start a study from layers
    - command: napari-clm.open_landmarks
      display_name: Open landmarks
  menus:
    napari/layers/annotate:
      - command: napari-clm.locate
      - command: napari-clm.train
      - command: napari-clm.start_study
    napari/file/io_utilities:
      - command: napari-clm.open_landmarks
  readers:
    - command: napari-clm.read_project
      filename_patterns: ["*.clmproj"]
      accepts_directories: false
    - command: napari-clm.read_model
      filename_patterns: ["*.clm"]
      accepts_directories: false
    # napari offers a reader for every file that matches, so no shared suffix is listed alone.
    - command: napari-clm.read_landmarks
      filename_patterns:
        ["*landmarks*.csv", "*.mrk.json", "*.fcsv", "*.tps", "*.pts", "*.ljson", "*.roi"]
      accepts_directories: false
  writers:
    - command: napari-clm.write_landmarks
      display_name: named landmarks
      layer_types: ["points"]
      filename_extensions: [".landmarks.csv", ".mrk.json", ".fcsv", ".ljson", ".tps", ".pts"]
  sample_data:
    - command: napari-clm.open_sample
      key: brain
      display_name: Brain slices (synthetic)
    - command: napari-clm.open_volume_sample
      key: heads
      display_name: Head volumes (synthetic)
