"""Copies of recorded captures in which regions, kernels and tags have other names."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq

# Their values are words of the format, which a region may happen to share.
_KEPT = {"kind", "part", "collector", "method", "opcode"}


def renamed(source, folder, names):
    """`names` replace whole parts of paths, and the names of tags."""

    def new(value, key=""):
        if isinstance(value, dict):
            return {new(name): new(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [new(each) for each in value]
        if not isinstance(value, str) or key in _KEPT:
            return value
        if value.startswith("tag."):
            return f"tag.{new(value.removeprefix('tag.'))}"
        if key == "message":
            return " ".join(word.replace(bare := word.strip('":,.'), new(bare)) for word in value.split(" "))
        return "/".join(names.get(part, part) for part in value.split("/"))

    shutil.copytree(source, folder)
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(new(json.loads(manifest.read_text()))))
    for file in folder.rglob("*.parquet"):
        table = pq.read_table(file)
        columns = {
            new(name): pa.array(new(column.to_pylist()), column.type)
            if "string" in str(column.type) and name not in _KEPT
            else column
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        pq.write_table(pa.table(columns), file)
    return folder
