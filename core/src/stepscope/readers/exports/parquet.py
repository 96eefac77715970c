"""An export as Parquet."""

import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope.errors import TraceError
from stepscope.model.args import ArgStore, JsonBlock, Packed
from stepscope.model.stored import MANIFEST_KEY
from stepscope.plugins.declarations import Source
from stepscope.readers.exports.contents import Contents, damaged, parse_manifest

_BLOCK = 2_000


def read_parquet(source: Source) -> Contents:
    import pyarrow.parquet as pq  # slow to import, and seldom needed

    try:
        file = pq.ParquetFile(pa.BufferReader(b"".join(source.chunks)))
        text = (file.schema_arrow.metadata or {}).get(MANIFEST_KEY.encode())
        if text is None:
            raise TraceError(
                f"{source.path}: this Parquet file is not a trace that `stepscope export` wrote, "
                "or it was saved again without its metadata."
            )
        manifest = parse_manifest(source, text)
        columns = ["rank", "name", "start_ns", "end_ns", *manifest.columns]
        events = file.read(columns).to_pandas(
            strings_to_categorical=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get
        )
        events = events[columns]  # `read` passes over a missing column in silence
        blocks = [_block(batch["args"]) for batch in file.iter_batches(_BLOCK, columns=["args"])]
    except (pa.ArrowException, OSError, KeyError) as error:
        raise damaged(source, f"the Parquet file is cut off or damaged ({error})") from None
    records = np.arange(len(events), dtype=np.int32)
    return Contents(manifest, events.assign(record=records), ArgStore(tuple(blocks)))


def _block(args: pa.Array) -> JsonBlock:
    text = ",".join(f'{{"args":{one or "null"}}}' for one in args.to_pylist())
    return JsonBlock(len(args), Packed.of(f"[{text}]".encode()))
