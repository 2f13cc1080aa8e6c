"""Place corresponding points on the closed contours of a group of images."""
