"""Everything that reads or writes a file.

- Tables: `datasets` and `tables` read them, `table_formats` has a parser for each format, and
  `table_layout` finds the header. A new format of table goes in `table_formats`.
- Local scores: `score_files`. Networks in BIF and XMLBIF: `network_files`.
- Networks and programs for other tools: `export`, where a new format to write goes.
- bcopt's own `model_file`, with its `records`, `conversion`, `consistency` and `json_values`.

All of them open and replace files through `storage`.
"""

from bcopt.io import datasets, tables

__all__ = ["datasets", "tables"]
