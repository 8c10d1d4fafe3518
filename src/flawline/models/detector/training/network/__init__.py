"""The improved Faster R-CNN of the micro-defects paper, a file for each of its parts."""
