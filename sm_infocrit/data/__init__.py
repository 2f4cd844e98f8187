"""Data as people hold it: columns, tables, times, and the private copy that a selection keeps."""
