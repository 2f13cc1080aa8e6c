"""The Qt-free workflows that the dock, the command line and the Python API share."""
