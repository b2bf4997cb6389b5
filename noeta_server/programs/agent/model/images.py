"""Making an image small enough, and plain enough, for a provider. This blocks, so call it in a thread."""

import io
import math
from typing import TYPE_CHECKING

from noeta_client import v1 as pb
from noeta_server.models.encoding import IMAGE_BYTES, can_send

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow has decoders for many more, and some of those run other programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
# A small file can claim a huge size. Decoding this many pixels takes 256 MB.
_MOST_PIXELS = 64_000_000
# Scaling would make the text of a long screenshot unreadable, so an image this narrow is cut into parts.
_NARROW = 3
_MOST_PARTS = 6


def fit(data: bytes, side: int) -> list[pb.Block] | None:
    """Blocks to send in the image's place, of at most `side` pixels a side. None if it is fine as it is."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if max(image.size) <= side and can_send(data):
                return None
            ImageOps.exif_transpose(image, in_place=True)
            parts = _parts(image.convert("RGBA" if image.has_transparency_data else "RGB"), side)
            blocks = [pb.Block(image=_encoded(part, lossy=image.format == "JPEG")) for part in parts]
    except Image.DecompressionBombError:
        return [pb.Block(text="[An image was left out: it has too many pixels.]")]
    except Exception:
        # Pillow's decoders raise many kinds of error for a damaged file.
        return [pb.Block(text="[An image was left out: it is damaged, or in a format that cannot be read.]")]
    if len(blocks) > 1:
        blocks.insert(0, pb.Block(text=f"[One long image follows, cut into {len(blocks)} parts in order.]"))
    return blocks


def _parts(image: "Image", side: int) -> list["Image"]:
    tall = image.height > image.width
    length = side * (_MOST_PARTS if max(image.size) > _NARROW * min(image.size) else 1)
    image.thumbnail((side, length) if tall else (length, side))
    width, height = image.size
    whole = height if tall else width
    step = math.ceil(whole / math.ceil(whole / side))
    spans = [(start, min(start + step, whole)) for start in range(0, whole, step)]
    return [image.crop((0, start, width, end) if tall else (start, 0, end, height)) for start, end in spans]


def _encoded(image: "Image", *, lossy: bool) -> pb.Image:
    from PIL import Image

    if not lossy:
        image.save(png := io.BytesIO(), "PNG")
        if png.tell() <= IMAGE_BYTES // 4:
            return pb.Image(media_type="image/png", data=png.getvalue())
    # JPEG has no transparency, and dark text on a clear ground would turn all black.
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    flat.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return pb.Image(media_type="image/jpeg", data=jpeg.getvalue())
