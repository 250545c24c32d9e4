"""One field in many containers, codecs, bit depths, planar layouts, tile sizes and paddings."""

import functools
import io
import random

import imagecodecs
import numpy as np
import pydicom
import pytest
import pyvips
import tifffile
from PIL import Image, ImageOps
from pydicom import uid

from tests.e2e.formats import writers
from tests.e2e.formats.pixels import assert_pixels
from tests.e2e.formats.writers import OME_METADATA, RESOLUTION_TAGS
from tests.e2e.support import slides

SIZE = 300


def get_field(bits=8):
    pixels = slides.crop_tissue(SIZE)
    return pixels if bits == 8 else np.round(pixels * ((2**bits - 1) / 255)).astype("uint16")


def write_with_tifffile(directory, container, compression, bits, is_planar, tile, byteorder):
    path = directory / f"field.{container}"
    pixels = get_field(bits)
    tifffile.imwrite(
        path,
        np.moveaxis(pixels, 2, 0) if is_planar else pixels,
        photometric="rgb",
        planarconfig="separate" if is_planar else "contig",
        compression=compression,
        predictor=compression in ("lzw", "zlib") and tile != 240,
        byteorder=byteorder,
        bigtiff=tile == 512,
        **({"tile": (tile, tile)} if tile else {"rowsperstrip": 37}),
        **({"metadata": OME_METADATA} if container == "ome.tif" else RESOLUTION_TAGS),
    )
    return path


def write_with_libvips(directory, compression, tile, subifd=False, **options):
    image = pyvips.Image.new_from_array(get_field()).copy(xres=2000, yres=2000)
    tiling = {"tile": True, "pyramid": True, "tile_width": tile, "tile_height": tile}
    path = directory / "field.tif"
    image.tiffsave(path, compression=compression, subifd=subifd, **tiling, **options)
    return path


def write_with_pydicom(directory, syntax, bits=8, **options):
    path = directory / "series/field.dcm"
    return writers.write_dicom(path, [get_field(bits)], syntax, **options)


def write_with_libczi(directory, compression, bits):
    return writers.write_czi(directory / "field.czi", [[get_field(bits)]], compression)


def write_channels(directory, names):
    order = [["Red", "Green", "Blue"].index(name) for name in names or ["Red", "Green", "Blue"]]
    metadata = {**OME_METADATA, "axes": "CYX", **({"Channel": {"Name": names}} if names else {})}
    pixels, path = np.moveaxis(get_field(), 2, 0)[order], directory / "field.ome.tif"
    tifffile.imwrite(path, pixels, photometric="minisblack", tile=(128, 128), metadata=metadata)
    return path


def write_imagej(directory, unit, pixels_per_unit, axes):
    pixels = get_field() if axes == "YXS" else np.moveaxis(get_field(), 2, 0)
    tags = {"resolution": (pixels_per_unit,) * 2, "metadata": {"unit": unit, "axes": axes}}
    tifffile.imwrite(directory / "field.tif", pixels, imagej=True, **tags)
    return directory / "field.tif"


def encode_planar_jpeg_ls(tile):
    """Joins three greyscale streams into one that has a scan for each component."""
    streams = [bytes(imagecodecs.jpegls_encode(tile[..., index].copy())) for index in range(3)]
    size = tile.shape[0].to_bytes(2) * 2
    header = b"\xff\xd8\xff\xf7\x00\x11\x08" + size + b"\x03\x01\x11\x00\x02\x11\x00\x03\x11\x00"
    scans = [
        b"\xff\xda\x00\x08\x01" + bytes([index + 1]) + stream[stream.index(b"\xff\xda") + 6 : -2]
        for index, stream in enumerate(streams)
    ]
    return header + b"".join(scans) + b"\xff\xd9"


def list_lossless_cases():
    generator, case = random.Random(18), functools.partial
    for compression in [None, "lzw", "zlib", "zstd", "packbits", "jpeg2000"]:
        for bits in [8, generator.choice([10, 12, 14]), 16]:
            container, byteorder = generator.choice(["tif", "ome.tif"]), generator.choice("<>")
            is_planar, tile = generator.random() < 0.5, generator.choice([0, 64, 240, 512])
            yield case(
                write_with_tifffile,
                container=container,
                compression=compression,
                bits=bits,
                is_planar=is_planar,
                tile=tile,
                # tifffile swaps the bytes of samples before it encodes them as JPEG 2000.
                byteorder="<" if compression == "jpeg2000" else byteorder,
            )
    for compression in ["lzw", "deflate", "packbits"]:
        yield case(write_with_libvips, compression=compression, tile=generator.choice([64, 256]))
    yield case(write_with_libvips, compression="deflate", tile=128, subifd=True)
    dicom = functools.partial(case, write_with_pydicom)
    yield dicom(syntax=uid.ImplicitVRLittleEndian, PlanarConfiguration=1)
    yield dicom(syntax=uid.ExplicitVRLittleEndian, bits=12)
    yield dicom(syntax=uid.JPEGLosslessSV1)
    yield dicom(syntax=uid.JPEGLSLossless, offset_table="extended")
    yield dicom(syntax=uid.JPEGLSLossless, encode=encode_planar_jpeg_ls)
    yield dicom(syntax=uid.JPEG2000Lossless, offset_table=None, fragments_per_frame=3)
    yield dicom(syntax=uid.HTJ2KLossless, PhotometricInterpretation="YBR_RCT", offset_table=None)
    for start in [0, -40]:
        corners = [(x, y) for x in range(start, SIZE, 128) for y in range(start, SIZE, 128)]
        yield dicom(syntax=uid.JPEGLSLossless, corners=corners)
    yield case(write_with_libczi, compression="uncompressed:", bits=8)
    yield case(write_with_libczi, compression="zstd0:ExplicitLevel=1", bits=12)
    yield case(write_with_libczi, compression="zstd1:PreProcess=HiLoByteUnpack", bits=14)
    yield case(write_channels, names=["Blue", "Green", "Red"])
    yield case(write_channels, names=None)
    yield case(write_imagej, unit="micron", pixels_per_unit=2, axes="YXS")
    yield case(write_imagej, unit="mm", pixels_per_unit=2000, axes="CYX")


def describe_case(case):
    values = [getattr(value, "keyword", value) for value in case.keywords.values()]
    values = [value for value in values if isinstance(value, str | int)]
    return "-".join([case.func.__name__.split("_")[-1], *map(str, values)])


@pytest.mark.parametrize("write", list(list_lossless_cases()), ids=describe_case)
def test_lossless_file_gives_identical_pixels_and_cells(server, slide_root, tmp_path, write):
    directory = slide_root / f"matrix-{tmp_path.name}"
    directory.mkdir()
    path = write(directory)
    assert_pixels(path, get_field())
    reference = slides.write_image(directory / "field.png", get_field())
    expected = server.get_cells(server.run_job(reference, mpp=writers.MPP, tasks="cells"))
    assert len(expected) > 10
    np.testing.assert_array_equal(server.get_cells(server.run_job(path, tasks="cells")), expected)


@pytest.mark.parametrize(
    "tags",
    [
        {"compression": "jpeg", "tile": (240, 240)},
        {"compression": "jpeg", "rowsperstrip": 48, "subsampling": (1, 1)},
        {"compression": "jpeg", "tile": (64, 64), "compressionargs": {"outcolorspace": "rgb"}},
        {"compression": "jpeg", "tile": (128, 128), "planarconfig": "separate"},
        {"compression": "jpeg2000", "tile": (128, 128), "compressionargs": {"level": 35}},
    ],
    ids=str,
)
def test_lossy_tiff_gives_the_pixels_of_tifffile(tmp_path, tags):
    path, axis = tmp_path / "field.ome.tif", 0 if "planarconfig" in tags else 2
    pixels = np.moveaxis(get_field(), 2, axis)
    tifffile.imwrite(path, pixels, photometric="rgb", metadata=OME_METADATA, **tags)
    expected = np.moveaxis(tifffile.imread(path), axis, 2)
    assert_pixels(path, expected)


@pytest.mark.parametrize("quality", [75, 95])
def test_lossy_libvips_tiff_gives_the_pixels_of_libvips(tmp_path, quality):
    path = write_with_libvips(tmp_path, "jpeg", 128, Q=quality)
    expected = pyvips.Image.new_from_file(path).numpy()
    assert_pixels(path, expected)


@pytest.mark.parametrize("photometric", ["YBR_FULL_422", "YBR_FULL", "RGB"])
def test_dicom_jpeg_follows_its_codestream_whatever_the_tag(tmp_path, photometric):
    path = write_with_pydicom(tmp_path, uid.JPEGBaseline8Bit, PhotometricInterpretation=photometric)
    first_frame = next(pydicom.encaps.generate_frames(pydicom.dcmread(path).PixelData))
    expected = np.asarray(Image.open(io.BytesIO(first_frame)))
    assert_pixels(path, expected)


@pytest.mark.parametrize(
    ("color_space", "photometric"), [("YCbCr", "YBR_ICT"), ("YCbCr", "RGB"), ("RGB", "YBR_FULL")]
)
def test_dicom_jpeg_2000_follows_its_samples_whatever_the_tag(tmp_path, color_space, photometric):
    pixels = np.asarray(Image.fromarray(get_field()[:256, :256]).convert(color_space))
    path = writers.write_dicom(
        tmp_path / "a.dcm", [pixels], uid.JPEG2000Lossless, PhotometricInterpretation=photometric
    )
    assert_pixels(path, get_field()[:256, :256], max_mean_error=2.5)


def test_palette_tiff_gives_the_pixels_of_pillow(tmp_path):
    image = Image.fromarray(get_field()).quantize(200)
    image.save(tmp_path / "field.tif", dpi=(50_800, 50_800), compression="tiff_lzw")
    assert_pixels(tmp_path / "field.tif", image.convert("RGB"))


@pytest.mark.parametrize(
    ("name", "mode", "orientation"),
    [("a.jpg", "RGB", 6), ("a.jpg", "CMYK", 1), ("a.png", "RGB", 3), ("a.tif", "RGB", 4)],
)
def test_photo_gives_the_pixels_of_pillow(tmp_path, name, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(get_field()).convert(mode).save(tmp_path / name, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / name)).convert("RGB")
    assert_pixels(tmp_path / name, expected, "--mpp", writers.MPP)


@pytest.mark.parametrize(("unit", "size"), [("nm", 500), ("Å", 5000), ("in", 0.5 / 25_400)])
def test_ome_length_units_are_converted(server, slide_root, unit, size):
    metadata = {f"PhysicalSize{axis}": size for axis in "XY"}
    metadata |= {f"PhysicalSize{axis}Unit": unit for axis in "XY"}
    path = writers.write_ome_images(slide_root / f"{unit}.ome.tif", [(get_field(), metadata)])
    assert server.run_job(path, tasks="tissue")["summary"]["slide"]["mpp"] == pytest.approx(0.5)
