"""Writers of annotation formats, one per module. `siamjax.io.box_files` has the readers.

A single-file format has `format_file(table, video)`, which yields the file's bytes in chunks, and
`SIGNATURE`, a regular expression that identifies its own output. `table` has only visible boxes,
clipped to the frame.
"""
