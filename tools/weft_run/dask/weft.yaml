# weft_run has Dask read this before any of the user's files, which therefore win.

distributed:
  comm:
    # Dask cuts arrays into frames of this size. Over UCXX each frame gets a buffer of its own, and
    # joining them again takes longer than moving them did.
    shard: 1GiB
