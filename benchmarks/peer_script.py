"""A typical user script for the 5x5 blur: peer_script.py opencv|pyvips INPUT OUTPUT [QUALITY].

PNG and GIF are written at the fastest setting. The other encoder settings match the input's, and are taken
from its file name (see format_samples.py).
"""

import os
import sys
from functools import partial


def blur_with_opencv(input_path, output_path, quality=92):
    import cv2

    name = os.path.basename(input_path)
    write_options = {
        "jpg": [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_PROGRESSIVE, int("progressive" in name)],
        "webp": [cv2.IMWRITE_WEBP_QUALITY, 101 if "lossless" in name else quality],
        "avif": [cv2.IMWRITE_AVIF_QUALITY, quality],
        "tif": [cv2.IMWRITE_TIFF_COMPRESSION, 5 if "lzw" in name else 8 if "zip" in name else 1],
    }.get(name.rpartition(".")[2], [])
    blur_image = partial(cv2.GaussianBlur, ksize=(5, 5), sigmaX=0, borderType=cv2.BORDER_REPLICATE)
    if "animated" in name:
        _, animation = cv2.imreadanimation(input_path)
        animation.frames = list(map(blur_image, animation.frames))
        cv2.imwriteanimation(output_path, animation, write_options)
    elif "stack" in name:
        _, pages = cv2.imreadmulti(input_path, flags=cv2.IMREAD_UNCHANGED)
        cv2.imwritemulti(output_path, list(map(blur_image, pages)), write_options)
    else:
        image = cv2.imread(input_path, cv2.IMREAD_COLOR if "rotated" in name else cv2.IMREAD_UNCHANGED)
        cv2.imwrite(output_path, blur_image(image), write_options)


def blur_with_pyvips(input_path, output_path, quality=92):
    import pyvips  # imported in the worker, because its threads do not survive a fork

    name = os.path.basename(input_path)
    read_options = {"n": -1} if "animated" in name or "stack" in name else {}
    read_options |= {"autorotate": True} if "rotated" in name else {"access": "sequential"}
    write_options = {
        "png": {"compression": 1},
        "jpg": {"Q": quality, "subsample_mode": "on", "interlace": "progressive" in name},
        "webp": {"lossless": True} if "lossless" in name else {"Q": quality},
        "avif": {"Q": quality, "effort": 0},
        "gif": {"effort": 1},
        "tif": {"compression": "lzw" if "lzw" in name else "deflate" if "zip" in name else "none"},
    }.get(name.rpartition(".")[2], {})
    mask = pyvips.Image.new_from_array([[1, 4, 6, 4, 1]], scale=16)
    blurred = pyvips.Image.new_from_file(input_path, **read_options).convsep(mask, precision="integer")
    blurred.write_to_file(output_path, **write_options)


BLUR_FUNCTIONS = {"opencv": blur_with_opencv, "pyvips": blur_with_pyvips}


def main():
    library, input_path, output_path, *quality_arguments = sys.argv[1:]
    blur_file, quality = BLUR_FUNCTIONS[library], list(map(int, quality_arguments))
    if not os.path.isdir(input_path):
        blur_file(input_path, output_path, *quality)
        return
    import multiprocessing

    if library == "opencv":
        import cv2

        cv2.setNumThreads(1)
    jobs = [
        (os.path.join(input_path, name), os.path.join(output_path, name), *quality)
        for name in os.listdir(input_path)
    ]
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(blur_file, jobs)


if __name__ == "__main__":
    main()
