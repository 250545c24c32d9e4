"""Writes slides with libraries that share no code with Lamella."""

import imagecodecs
import numpy as np
import pydicom
import tifffile
from pydicom import uid
from pydicom.encaps import encapsulate, encapsulate_extended
from pylibCZIrw import czi

MPP = 0.5
OME_METADATA = {"PhysicalSizeX": MPP, "PhysicalSizeY": MPP}
RESOLUTION_TAGS = {"resolution": (1e4 / MPP, 1e4 / MPP), "resolutionunit": "centimeter"}
ENCODERS = {
    uid.JPEGBaseline8Bit: lambda tile: imagecodecs.jpeg8_encode(tile, level=90),
    uid.JPEGLosslessSV1: lambda tile: imagecodecs.jpeg8_encode(tile, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda tile: imagecodecs.jpeg2k_encode(
        tile, codecformat="j2k", mct=False
    ),
    uid.HTJ2KLossless: lambda tile: imagecodecs.htj2k_encode(tile, reversible=True),
    uid.RLELossless: lambda tile: tile.tobytes(),
}


def make_dataset(**attributes):
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def pad_to_tiles(pixels, tile_size):
    padding = [(0, -length % tile_size) for length in pixels.shape[:2]]
    return np.pad(pixels, [*padding, (0, 0)], constant_values=243)


def write_dicom(
    path,
    planes,
    syntax=uid.ExplicitVRLittleEndian,
    tile_size=128,
    mpp=MPP,
    corners=None,
    offset_table="basic",
    fragments_per_frame=1,
    encode=None,
    **attributes,
):
    """Writes one instance. `corners` are the (x, y) of the frames of a TILED_SPARSE one."""
    height, width = planes[0].shape[:2]
    grid = [(x, y) for y in range(0, height, tile_size) for x in range(0, width, tile_size)]
    margins = [(tile_size, tile_size), (tile_size, tile_size), (0, 0)]
    padded = [np.pad(plane, margins, constant_values=243) for plane in planes]
    positions = [(x, y, z) for z in range(len(planes)) for x, y in corners or grid]
    tiles = [
        padded[z][y + tile_size :, x + tile_size :][:tile_size, :tile_size].copy()
        for x, y, z in positions
    ]
    measures = make_dataset(PixelSpacing=[f"{mpp / 1000:.8f}"] * 2)
    dataset = make_dataset(
        **{
            "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": uid.generate_uid(entropy_srcs=[str(path)]),
            "SeriesInstanceUID": "1.2.3",
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            "DimensionOrganizationType": "TILED_SPARSE" if corners else "TILED_FULL",
            "TotalPixelMatrixColumns": width,
            "TotalPixelMatrixRows": height,
            "TotalPixelMatrixFocalPlanes": len(planes),
            "Rows": tile_size,
            "Columns": tile_size,
            "NumberOfFrames": len(tiles),
            "SamplesPerPixel": 3,
            "PhotometricInterpretation": "RGB",
            "PlanarConfiguration": 0,
            "BitsAllocated": planes[0].itemsize * 8,
            "BitsStored": planes[0].itemsize * 8,
            "SharedFunctionalGroupsSequence": [make_dataset(PixelMeasuresSequence=[measures])],
            **attributes,
        }
    )
    if corners:
        dataset.PerFrameFunctionalGroupsSequence = [
            make_dataset(PlanePositionSlideSequence=[make_position(*item)]) for item in positions
        ]
    if syntax.is_encapsulated:
        frames = [bytes((encode or ENCODERS[syntax])(tile)) for tile in tiles]
        set_frames(dataset, frames, offset_table, fragments_per_frame)
    else:
        axes = (0, 3, 1, 2) if dataset.PlanarConfiguration else (0, 1, 2, 3)
        dataset.PixelData = np.transpose(tiles, axes).tobytes()
    dataset.file_meta = pydicom.FileMetaDataset(make_dataset(TransferSyntaxUID=syntax))
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def make_position(x, y, z):
    return make_dataset(
        ColumnPositionInTotalImagePixelMatrix=x + 1,
        RowPositionInTotalImagePixelMatrix=y + 1,
        # As with a focus map, the offset differs between the tiles of one plane.
        ZOffsetInSlideCoordinateSystem=f"{z + x / 1000:.3f}",
    )


def set_frames(dataset, frames, offset_table, fragments_per_frame):
    if offset_table == "extended":
        data, offsets, lengths = encapsulate_extended(frames)
        dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = offsets, lengths
    else:
        data = encapsulate(frames, fragments_per_frame, has_bot=offset_table == "basic")
    dataset.PixelData = data


def write_czi(path, scenes, compression="uncompressed:", tile_size=160):
    """`scenes` holds a list of focal planes for each scene. Subblocks overlap by 16 px."""
    with czi.create_czi(str(path), compression_options=compression) as document:
        for scene, planes in enumerate(scenes):
            for z, pixels in enumerate(planes):
                for y in range(0, pixels.shape[0], tile_size - 16):
                    for x in range(0, pixels.shape[1], tile_size - 16):
                        tile = pixels[y : y + tile_size, x : x + tile_size, ::-1].copy()
                        location = (x + 5000 * scene - 700, y + 300)
                        document.write(tile, location=location, plane={"Z": z}, scene=scene)
        document.write_metadata(scale_x=MPP * 1e-6, scale_y=MPP * 1e-6)
    return path


def write_ome_images(path, images):
    """`images` holds pairs of pixels and OME metadata."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for pixels, metadata in images:
            tiff.write(pixels, tile=(128, 128), photometric="rgb", metadata=metadata)
    return path
