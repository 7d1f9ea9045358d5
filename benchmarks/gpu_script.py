"""A typical user script that filters a TIFF: gpu_script.py cupy|opencv STEP INPUT OUTPUT."""

import sys

import tifffile


def filter_with_cupy(step, input_path, output_path):
    import cupy
    from cupyx.scipy import ndimage

    name, _, value = step.partition("=")
    image = cupy.asarray(tifffile.imread(input_path))
    if name.startswith("blur"):
        output = ndimage.gaussian_filter(image, (float(value), float(value), 0), mode="nearest", truncate=3)
    else:
        output = ndimage.median_filter(image, (int(value), int(value), 1), mode="nearest")
    tifffile.imwrite(output_path, output.get())


def filter_with_opencv(step, input_path, output_path):
    import cv2

    name, _, value = step.partition("=")
    image = tifffile.imread(input_path)
    if name.startswith("blur"):
        output = cv2.GaussianBlur(image, (0, 0), float(value), borderType=cv2.BORDER_REPLICATE)
    else:
        output = cv2.medianBlur(image, int(value))
    tifffile.imwrite(output_path, output)


FILTER_FUNCTIONS = {"cupy": filter_with_cupy, "opencv": filter_with_opencv}

if __name__ == "__main__":
    FILTER_FUNCTIONS[sys.argv[1]](*sys.argv[2:])
