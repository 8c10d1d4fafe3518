import cv2
import numpy as np

from flawline.imaging.silhouette import find_silhouette


def test_the_corner_of_a_part_that_lies_against_its_shadow_belongs_to_the_part():
    shadow = cv2.rectangle(np.zeros((300, 400), np.float32), (90, 90), (260, 190), 1, -1)
    image = 250 - 240 * cv2.GaussianBlur(shadow, (0, 0), 14)
    image[110:210, 150:320] = 130
    silhouette = find_silhouette(image.astype(np.uint8))
    assert silhouette[112:208, 152:318].all() and not silhouette[:, :135].any()
