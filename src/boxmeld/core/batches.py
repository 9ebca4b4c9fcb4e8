"""Between a table for each image and one table with image ids."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from boxmeld.core import arrays, columns
from boxmeld.core.columns import Columns
from boxmeld.core.detections import Detections, columns_of, table_of


def join_images(tables: Sequence[Detections]) -> Detections:
    """One table from one per image, with each one's place in the list as its image id."""
    parts = [_bare(columns_of(table)) for table in tables or [Detections([], [])]]
    joined = parts[0] if len(parts) == 1 else columns.join(parts)
    image_ids = arrays.part_numbers([len(part) for part in parts], joined.scores)
    return table_of(replace(joined, image_ids=image_ids))


def split_images(table: Detections, count: int) -> list[Detections]:
    """The inverse of `join_images`, for a table that is in order of image."""
    own = columns_of(table)
    bare = _bare(own)
    if count == 1:
        return [table_of(bare)]
    image_ids = own.or_zeros(own.image_ids)
    lengths = arrays.library_of(image_ids).bincount(image_ids, minlength=count).tolist()
    return [table_of(bare.take(slice(*ends))) for ends in pairwise(accumulate(lengths, initial=0))]


def _bare(own: Columns) -> Columns:
    return replace(own, image_ids=None, indices=None, leaders=None, input_count=None)
