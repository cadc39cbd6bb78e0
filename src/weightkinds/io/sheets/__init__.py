"""The reader of Excel and OpenDocument workbooks."""
